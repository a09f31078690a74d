"""A model and its encoders, in words for the top of a page."""

from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import model_name


def describe_model(settings: Settings) -> str:
    settings = settings.portable()
    encoders, streams, parts = settings.encoders, settings.streams, []
    if settings.model.kind == "ready":
        reads = encoders.reader and (streams.subtitles or streams.meta or not streams.video)
        parts += [f"{encoders.sentences} and {encoders.reader} for text"] * bool(reads)
    else:
        parts.append(f"{settings.model.word_vectors or encoders.text} for text")
    parts += [f"{encoders.imported or encoders.image} for pictures"] * streams.video
    return f"The “{model_name(settings)}” model" + f", with {', and '.join(parts)}" * bool(parts)
