"""What `ask` gives back."""

from msgspec import Struct

from storyqa.features.records import Rect
from storyqa.model.example import Evidence
from storyqa.pipeline.runtime.tables import clock

_LEAST_SHOWN = 0.005  # a line with less would be listed at 0%


class Moment(Struct):
    stream: str
    start: float
    end: float
    attention: float  # its share of its stream's attention; not the effect of removing it
    text: str
    character: str
    rect: Rect | None

    @classmethod
    def of(cls, evidence: Evidence) -> "Moment":
        stream, segment, weight = evidence
        rect = segment.origin.rect if segment.origin else None
        return cls(
            stream, segment.start, segment.end, weight, segment.text, segment.character, rect
        )


class Answer(Struct):
    options: list[str]
    probabilities: list[float]
    prediction: int
    moments: list[Moment]
    notes: list[str]
    crops_encoded: int
    model: str = ""  # a run's folder, or the preset that answered untrained

    def __str__(self) -> str:
        lines = [
            f"{'>' if number == self.prediction else ' '} {probability:6.1%}  {option}"
            for number, (option, probability) in enumerate(
                zip(self.options, self.probabilities, strict=True)
            )
        ]
        if self.moments:
            lines.append("\nWhat it went by, with the share of its attention:")
        for moment in (
            one for one in self.moments if one.attention >= _LEAST_SHOWN or not one.text
        ):
            place = f" at {tuple(map(round, moment.rect))}" if moment.rect else ""
            shown = moment.text or f"{moment.character or 'the whole frame'}{place}"
            lines.append(
                f"  {moment.attention:4.0%}  {clock(moment.start):>7}  {moment.stream:9}  {shown}"
            )
        return "\n".join([*lines, *self.notes, f"Answered by {self.model}."])
