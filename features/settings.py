"""Settings that decide what goes into the shards. docs/settings.md describes each one."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class DataSettings(Struct, frozen=True):
    format: str = "auto"
    frame_rate: Annotated[float, Meta(gt=0, le=1000)] = 25.0
    samples_per_second: Annotated[float, Meta(gt=0, le=30)] = 1.0
    boxes: Literal["auto", "detector", "given", "frame"] = "auto"
    use_timestamps: bool = False
    language: str = ""
    skip_missing_videos: bool = False


class EncoderSettings(Struct, frozen=True):
    text: str = "FacebookAI/roberta-base"
    image: str = "timm/resnet152.tv_in1k"
    resnet_size: Annotated[int, Meta(ge=16, le=1024)] = 224
    detector: str = "facebook/detr-resnet-50"
    sentences: str = "sentence-transformers/all-MiniLM-L6-v2"
    reader: str = "google/flan-t5-base"
    viewer: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    speech: str = "openai/whisper-base"
    cast: str = "google/siglip2-base-patch16-224"
    cast_likeness: Annotated[float, Meta(gt=0, le=1)] = 0.91
    imported: str = ""
