"""What every kind of model goes through: new from pretrained parts, or loaded from a checkpoint."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray

from storyqa.features.encoders.pretrained import Tokenizer
from storyqa.features.faults import UserError
from storyqa.model.scorer import Scorer, Standardise
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import Checkpoint, ModelConfig
from storyqa.pipeline.store.runs import checkpoint_path


def new_model(
    settings: Settings, encoders: dict[str, str], tokenizer: Path, training: Split
) -> tuple[Scorer, ModelConfig]:
    if settings.train.start_from:
        return _continued(settings, encoders)
    mean, deviation = _box_statistics(training.box_vectors(), settings.streams.video)
    tokens = Tokenizer(tokenizer)
    config = ModelConfig(settings, encoders, len(mean), tokens.size, tokens.markers)
    model, config = builder_for(settings).new(config, training)
    for module in model.modules():
        if isinstance(module, Standardise):
            module.mean.copy_(torch.from_numpy(mean))
            module.deviation.fill_(deviation)
    return model, config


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
