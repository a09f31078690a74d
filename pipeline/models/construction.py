"""What every kind of model goes through: new from pretrained parts, or loaded from a checkpoint."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from storyqa.features.faults import UserError
from storyqa.model.example import Example
from storyqa.model.ready.wording import AS_PICTURE, AS_SENTENCE
from storyqa.model.scorer import Scorer, Standardise
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.stages.stage import Job
from storyqa.pipeline.stages.table.text import tokenizer
from storyqa.pipeline.store.checkpoint import Checkpoint, ModelConfig
from storyqa.pipeline.store.runs import checkpoint_path


def new_model(job: Job, training: Split) -> tuple[Scorer, ModelConfig]:
    settings = job.settings
    if settings.train.start_from:
        return _continued(settings, job.pins)
    mean, deviation = _box_statistics(training.box_vectors(), settings.streams.video)
    config = _config(job, settings, training[0].example, len(mean))
    model, config = builder_for(settings).new(config, training)
    for module in model.modules():
        if isinstance(module, Standardise):
            module.mean.copy_(torch.from_numpy(mean))
            module.deviation.fill_(deviation)
    return model, config


def untrained_model(job: Job, settings: Settings, example: Example) -> Scorer:
    """For answering examples as wide as this one, and not for training."""
    config = _config(job, settings, example, example.vectors.shape[1] or 1)
    return builder_for(settings).new(config, None)[0].eval()


def load_model(checkpoint: Checkpoint, settings: Settings) -> Scorer:
    """`settings` are the checkpoint's, with this machine's paths and runtime."""
    config, weights = replace(checkpoint.config, settings=settings), checkpoint.tensors("model")
    try:
        with torch.random.fork_rng(devices=[]):
            return builder_for(settings).load(config, weights).eval()
    except RuntimeError as error:
        if "state_dict" not in str(error):
            raise
        raise UserError(
            f"The model in {checkpoint.path} has another shape than these settings give. Start "
            f"from its own: FROM={checkpoint.path.parent}. Or train with its settings and code."
        ) from error


def _config(job: Job, settings: Settings, example: Example, box_width: int) -> ModelConfig:
    tokens, vectors = tokenizer(job), example.options[0].vectors
    if AS_PICTURE in vectors and box_width not in (1, vectors[AS_PICTURE].shape[1]):
        raise UserError(
            f"This model needs vectors in the space of {settings.encoders.image}. "
            "Set encoders.image to the model that made the imported ones."
        )
    width = vectors[AS_SENTENCE].shape[1] if AS_SENTENCE in vectors else 0
    return ModelConfig(settings, job.pins, box_width, tokens.size, tokens.markers, {}, width)


def _continued(settings: Settings, encoders: dict[str, str]) -> tuple[Scorer, ModelConfig]:
    earlier = Checkpoint(checkpoint_path(Path(settings.train.start_from)))
    if not earlier.has_weights and earlier.state.finished:  # they are the best checkpoint's
        earlier = Checkpoint(checkpoint_path(earlier.path.parent))
    trained_with = earlier.config.settings
    for kind, digest in earlier.config.encoders.items():
        if kind != "detector" and encoders.get(kind, digest) != digest:
            raise UserError(
                f"{earlier.path} was trained on shards from another {kind} encoder, "
                f"{getattr(trained_with.encoders, kind)}. Set encoders.{kind} to that one."
            )
    gains_video = settings.streams.video and not trained_with.streams.video
    if gains_video or settings.model.kind != trained_with.model.kind:
        raise UserError(
            f"The model in {earlier.path} has another shape than these settings give. "
            f"Start from its own: FROM={earlier.path.parent}"
        )
    config = replace(earlier.config, settings=settings, encoders=earlier.config.encoders | encoders)
    return load_model(earlier, settings), config


def _box_statistics(
    shots: Iterable[NDArray[np.float32]], video_is_on: bool
) -> tuple[NDArray[np.float64], float]:
    """The mean vector, and one overall deviation from it."""
    count, sums, squares = 0, np.zeros(1), 0.0
    for vectors in shots:
        count += len(vectors)
        sums = sums + vectors.sum(0, dtype=np.float64)
        squares += float(np.einsum("vd,vd->", vectors, vectors, dtype=np.float64))
    if not count:
        if video_is_on:
            raise UserError(
                "The video stream is on, but no training clip has a box. For footage without "
                "people: SET=data.boxes=frame. To do without video: SET=streams.video=false."
            )
        return sums, 1.0
    mean = sums / count
    variance = (squares / count - mean @ mean) / len(mean)
    return mean, float(np.sqrt(variance)) if variance > 1e-12 * (mean @ mean) else 1.0
