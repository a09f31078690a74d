"""What a stage declares. Staleness, `status`, locks and resuming follow from that."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from storyqa.features.records import Question, Shot
from storyqa.features.shards import Shard
from storyqa.features.tokens import ShotText
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.index import Coverage, Summary
from storyqa.pipeline.stages.source import Inputs

if TYPE_CHECKING:
    from storyqa.pipeline.stages.plan import Plan


class Stage:
    """Writes one shard for each group of scenes. It holds no state, and imports torch late."""

    name: ClassVar[str]
    encoder: ClassVar[EncoderSpec | None] = None
    gives: ClassVar[str] = ""  # such as "subtitles" to later stages, or "video" to the model
    needs: ClassVar[tuple[str, ...]] = ()  # what it takes from any earlier stage that gives it
    is_slow: ClassVar[bool] = False  # the others go first, so that their faults are found first
    counted_as: ClassVar[str] = ""  # the name of `build`'s count in the command's summary

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return self.name in settings.model.stages

    def covers(self, coverage: Coverage) -> int:
        """For how many of a split's questions it makes its stream out of something else."""
        return 0

    def made_with(self, plan: "Plan") -> Inputs:
        """Shards that differ in these are kept side by side."""
        if not self.encoder:
            return {}
        return self.encoder.inputs(plan.encoders.identity(self.encoder).digest)

    def describe(self, plan: "Plan") -> str:
        """`made_with`, for a person."""
        if not self.encoder:
            return ""
        identity = plan.encoders.identity(self.encoder)
        return identity.name + f" at {identity.size} pixels" * (identity.size not in (0, 224))

    def inputs(self, plan: "Plan", group: str) -> Inputs | None:
        """What a group's shard is made from, or None if the group needs none."""
        raise NotImplementedError

    def build(self, plan: "Plan", wanted: Mapping[str, Inputs]) -> int:
        """Writes the `wanted` shards, each with those inputs, and counts what it computed."""
        raise NotImplementedError

    def notes(self, plan: "Plan") -> list[str]:
        """What every result that rests on its shards should say."""
        return []

    # How later stages see this one's work.

    def revise_text(self, text: ShotText, shard: Shard) -> ShotText:
        return text

    def revise_shot(self, shot: Shot, shard: Shard) -> Shot:
        return shot

    # How a model sees it.

    @property
    def is_read(self) -> bool:
        return type(self).read is not Stage.read

    def keys(self, shard: Shard, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        """The records that are read for the questions with these keys, on these shots."""
        return []

    def read(self, example: Example, question: Question, shard: Shard) -> Example:
        return example
