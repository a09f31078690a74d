"""Settings that shape a model. docs/settings.md describes each one."""

from typing import Annotated

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(ge=1)]


class StreamSettings(Struct, frozen=True):
    subtitles: bool = True
    meta: bool = True
    video: bool = True

    @property
    def on(self) -> list[str]:
        return [name for name in self.__struct_fields__ if getattr(self, name)]


class ModelSettings(Struct, frozen=True):
    kind: str = "coattention"
    stages: tuple[str, ...] = ()
    width: Positive = 300
    heads: Positive = 6
    layers: Annotated[int, Meta(ge=0)] = 1
    dropout: Annotated[float, Meta(ge=0, le=0.9)] = 0.1
    max_tokens: Positive = 300
    max_boxes: Positive = 300
    word_vectors: str = ""


class StorySettings(Struct, frozen=True):
    one_pass: bool = False
    time: bool = False
    characters: bool = False
    relevant_lines: bool = False
    merge_boxes: bool = False
    whole_clip_order: bool = True

    @property
    def grounded(self) -> bool:
        return self.time or self.characters


class ReadySettings(Struct, frozen=True):
    time: bool = True
    names: bool = True
    gate: bool = True
    viewer_frames: Positive = 3
    adapter_rank: Annotated[int, Meta(ge=0, le=1024)] = 16
