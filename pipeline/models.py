"""Builds models: new ones from pretrained parts, and trained ones from checkpoints."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from numpy.typing import NDArray
from transformers import AutoConfig, AutoModel
from transformers.initialization import no_init_weights

from storyqa.features.encoders.hub import WEIGHTS, fetch
from storyqa.features.encoders.pretrained import load_pretrained
from storyqa.features.encoders.tokenizer import Tokenizer
from storyqa.features.faults import UserError
from storyqa.model.kernels import use_fast_kernels
from storyqa.model.scorer import Scorer, Standardise
from storyqa.model.two_stream import TwoStream
from storyqa.pipeline.checkpoint import Blueprint, read_checkpoint, read_tensors
from storyqa.pipeline.config import Settings
from storyqa.pipeline.examples import Split
from storyqa.pipeline.runs import checkpoint_path


def new_model(
    settings: Settings, encoders: dict[str, str], training: Split
) -> tuple[Scorer, Blueprint]:
    if settings.train.start_from:
        return _continued(settings, encoders)
    mean, deviation = _box_statistics(training.box_vectors(), settings.streams.video)
    blueprint = Blueprint(settings.recorded(), encoders, len(mean))
    if settings.model.kind == "coattention":
        folder = fetch(settings.encoders.text, WEIGHTS, "encoders.text")
        network = _without_pooler(load_pretrained(AutoModel, folder, "encoders.text"))
        config = {k: v for k, v in network.config.to_dict().items() if not k.startswith("_")}
        blueprint = replace(blueprint, markers=Tokenizer(folder).markers, text_config=config)
        model = _two_stream(blueprint, network)
    else:
        from storyqa.pipeline.word_models import new_word_model

        model, blueprint = new_word_model(blueprint, training)
    for module in model.modules():
        if isinstance(module, Standardise):
            module.mean.copy_(torch.from_numpy(mean))
            module.deviation.fill_(deviation)
    return model, blueprint


def load_model(path: Path, blueprint: Blueprint) -> Scorer:
    """Needs neither the hub nor the pretrained weights."""
    if blueprint.settings.model.kind == "coattention":
        with no_init_weights():
            config = AutoConfig.for_model(**blueprint.text_config)
            network = _without_pooler(AutoModel.from_config(config, dtype=torch.float32))
        weights = read_tensors(path, "model")
        prefix = "encoder.network."
        # First, because the encoder is tried out as the model is built.
        network.load_state_dict(
            {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        )
        model = _two_stream(blueprint, network)
    else:
        from storyqa.pipeline.word_models import word_model

        model, weights = word_model(blueprint), read_tensors(path, "model")
    model.load_state_dict(weights)
    return model


def require_same_encoders(blueprint: Blueprint, encoders: Mapping[str, str], path: Path) -> None:
    for kind, digest in blueprint.encoders.items():
        if encoders.get(kind, digest) != digest:
            trained_with = blueprint.settings.encoders
            size = f" encoders.resnet_size={trained_with.resnet_size}" * (kind == "image")
            raise UserError(
                f"{path} was trained on shards from another {kind} encoder, "
                f"{getattr(trained_with, kind)}. Train a new RUN, or go back to those weights: "
                f'`make features SET="encoders.{kind}={getattr(trained_with, kind)}{size}"`.'
            )


def _continued(settings: Settings, encoders: dict[str, str]) -> tuple[Scorer, Blueprint]:
    path = checkpoint_path(Path(settings.train.start_from))
    earlier = read_checkpoint(path).blueprint
    require_same_encoders(earlier, encoders, path)
    blueprint = replace(earlier, settings=settings.recorded(), encoders=encoders)
    unlike = UserError(
        f"The model in {path} has another shape than these settings give. "
        f"Start from its own: CONFIG={path.with_name('settings.toml')}"
    )
    gains_video = settings.streams.video and not earlier.settings.streams.video
    if gains_video or settings.model.kind != earlier.settings.model.kind:
        raise unlike
    try:
        return load_model(path, blueprint), blueprint
    except RuntimeError as error:
        raise unlike from error


def _two_stream(blueprint: Blueprint, network: Any) -> Scorer:
    settings = blueprint.settings
    model = TwoStream(
        network,
        blueprint.markers,
        blueprint.box_width,
        settings.streams,
        settings.model,
        settings.story,
    )
    use_fast_kernels(model)
    return model


def _without_pooler(network: Any) -> Any:
    """It is unused, and DDP waits for every weight's gradient."""
    for name in ("pooler", "pooler_activation"):
        if hasattr(network, name):
            setattr(network, name, None)
    return network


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
