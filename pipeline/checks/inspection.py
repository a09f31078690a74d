"""`storyqa inspect`: questions as a model will get them. No encoder is needed."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import astuple

from storyqa.features.faults import Fault, UserError
from storyqa.features.files import replacing
from storyqa.features.media.frames import read_frames
from storyqa.features.records import Dataset, Frame, Label, Line, Question, Rect
from storyqa.features.tokens import meta_lines, without_repeats
from storyqa.pipeline.runtime.progress import clock, counted, progress_bar


class ShownLine(Line, frozen=True, array_like=False):
    """Its JSON names its fields."""


class ShownBox(Struct):
    rect: Rect
    name: str


class ShownFrame(Struct):
    time: float
    source: str
    boxes: list[ShownBox]
    file: str = ""  # where --frames wrote it


class ShownQuestion(Struct):
    id: Label
    split: str
    level: Label
    clip: str
    question: str
    options: Sequence[str]
    answer: int | None
    span: tuple[float, float] | None
    lines: list[ShownLine]
    meta: list[ShownLine]
    frames: list[ShownFrame]
    columns: dict[str, str]

    def __str__(self) -> str:
        span = " to ".join(map(clock, self.span)) if self.span else "all of it"
        rows = [f"{self.id} ({self.split}, level {self.level}): {self.clip}, {span}", self.question]
        for number, option in enumerate(self.options):
            rows.append(f"  {'>' if number == self.answer else ' '} {option}")
        if self.answer is None:
            rows.append("  It has no answer.")
        for title, lines in (("Subtitles", self.lines), ("Meta", self.meta)):
            if lines:
                rows.append(f"  {title}:")
            for line in lines:
                speaker = f"[{line.speaker}] " if line.speaker and title == "Subtitles" else ""
                rows.append(f"    {clock(line.start)} to {clock(line.end)}  {speaker}{line.text}")
        frames = f"  {counted(len(self.frames), 'frame')}"
        if self.frames:
            boxes = counted(sum(len(frame.boxes) for frame in self.frames), "given box")
            first, last = clock(self.frames[0].time), clock(self.frames[-1].time)
            frames += f" from {first} to {last}; {boxes}"
        return "\n".join([*rows, frames])


def shown_questions(dataset: Dataset, ids: Sequence[str] = ()) -> list[ShownQuestion]:
    questions = [one for one in dataset.questions if not ids or str(one.id) in ids]
    if (unknown := set(ids) - {str(one.id) for one in questions}) and not dataset.faults:
        raise UserError(
            f"There is no question {min(unknown)!r}. Ids look like {dataset.questions[0].id}."
        )
    return [_shown(question, dataset) for question in questions]


def write_frames(root: Path, questions: Sequence[ShownQuestion], folder: Path) -> list[Fault]:
    """Each frame once, named after its source and time."""
    shown = [frame for question in questions for frame in question.frames]
    frames = [Frame(*key, ()) for key in sorted({(frame.source, frame.time) for frame in shown})]
    written, faults = {}, []
    with progress_bar("Writing frames", len(frames), "frame", leave=False) as bar:
        for frame, image in zip(frames, read_frames(root, frames), strict=True):
            if isinstance(image, Fault):
                faults.append(image)
                continue
            name = re.sub(r"[^\w.-]", "_", frame.source)
            path = written[frame.source, frame.time] = folder / f"{name}.{frame.time:09.3f}s.jpg"
            with replacing(path) as partial:
                image.save(partial, "JPEG", quality=95, subsampling=0)
            bar.update()
    for one in shown:
        one.file = str(written.get((one.source, one.time), ""))
    return faults


def _shown(question: Question, dataset: Dataset) -> ShownQuestion:
    shots = [dataset.shots[shot] for shot in question.shots]
    frames = [
        ShownFrame(f.time, f.source, [ShownBox(box.rect, box.name) for box in f.boxes if box.rect])
        for shot in shots
        for f in shot.frames
        if question.covers(f.time)
    ]
    said = question.during({line for shot in shots for line in shot.lines})
    seen = without_repeats(question.during(line for shot in shots for line in meta_lines(shot)))
    return ShownQuestion(
        id=question.id,
        split=question.split,
        level=question.level,
        clip=question.clip,
        question=question.text,
        options=question.options,
        answer=question.answer,
        span=question.span,
        lines=[ShownLine(*astuple(line)) for line in said],
        meta=[ShownLine(*astuple(line)) for line in seen],
        frames=sorted(frames, key=lambda frame: frame.time),
        columns=dataset.columns.get(question.split, {}).get(str(question.id), {}),
    )
