"""`storyqa audit`: what a dataset holds and what is wrong with it, before any encoding."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import joblib
import numpy as np
from msgspec import Struct

from storyqa.features.faults import Fault, UserError
from storyqa.features.media.frames import read_frames
from storyqa.features.pictures import visible_part
from storyqa.features.records import SPLITS, Dataset, Frame, label_order
from storyqa.features.tokens import ShotText, length_faults
from storyqa.model.example import STREAMS, token_count
from storyqa.model.selection import distinct
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.scoring.metrics import level_title
from storyqa.pipeline.stages.examples import text_example
from storyqa.pipeline.stages.index import build_index
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.table.text import tokenizer

_FRAMES_IN_A_TASK = 64


class Cut(Struct):
    """What the limits leave out of one stream, in tokens or boxes."""

    questions: int = 0
    lost: int = 0
    total: int = 0

    def add(self, total: int, kept: int) -> None:
        self.questions += kept < total
        self.lost += total - kept
        self.total += total


class Clocks(Struct):
    """How well the subtitles' times agree with the frames', over the shots that have both."""

    shots: int
    agreeing: int  # those with a line within a second of their frames
    median_offset: float  # seconds by which the middle of the lines follows that of the frames

    def __str__(self) -> str:
        advice = ". If frames are numbered, check data.frame_rate"
        return (
            f"Clocks: lines and frames overlap in {self.agreeing:,} of {self.shots:,} shots; "
            f"the median line is {self.median_offset:+.1f} s from its shot's frames"
            + (advice if self.agreeing < 0.9 * self.shots else "")
        )


class Audit(Struct):
    format: str
    release: str | None
    about: str
    questions: dict[str, dict[str, int]]  # by split and level
    frames: int
    unreadable_frames: int
    boxes: int
    unusable_boxes: int
    empty_streams: dict[str, int]
    repeated_options: int
    ids_in_several_splits: int
    clips_in_several_splits: int
    scenes_in_several_splits: int
    cut: dict[str, Cut]
    clocks: Clocks | None
    notices: list[str]
    faults: list[Fault]

    def __str__(self) -> str:
        levels = sorted({level for counts in self.questions.values() for level in counts})
        rows = [["Questions", *map(level_title, levels), "All"]] + [
            [split, *(f"{counts.get(level, 0):,}" for level in levels), f"{sum(counts.values()):,}"]
            for split, counts in self.questions.items()
        ]
        lines = [
            "",
            "; ".join(filter(None, [f"Format: {self.format}", self.about])),
            f"Frames needed: {self.frames:,}; missing or unreadable: {self.unreadable_frames:,}",
            f"Boxes: {self.boxes:,}; unusable (the frame stands in): {self.unusable_boxes:,}",
            "Questions with an empty stream: "
            + ", ".join(f"{stream} {count:,}" for stream, count in self.empty_streams.items()),
            f"Questions that repeat an option: {self.repeated_options:,}",
            f"Shared between splits: {self.ids_in_several_splits:,} ids, "
            f"{self.clips_in_several_splits:,} clips, {self.scenes_in_several_splits:,} scenes",
            *(
                f"The limits cut {cut.lost / cut.total:.1%} of the {stream}, "
                f"in {cut.questions:,} questions"
                for stream, cut in self.cut.items()
                if cut.total
            ),
            *([str(self.clocks)] if self.clocks else []),
            *self.notices,
            f"Faults: {len(self.faults):,}",
        ]
        return tables.terminal(rows, lines)


def audit_dataset(plan: Plan) -> Audit:
    format_name, dataset = plan.source.read(plan.settings.data)
    plan.index = build_index(format_name, dataset)  # of its sound records
    settings = plan.switch_off_absent_streams().settings
    questions = sorted(
        dataset.questions, key=lambda q: (SPLITS.index(q.split), label_order(q.level))
    )
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for question in questions:
        counts[question.split][str(question.level)] += 1
    coverage = plan.coverage()
    faults = dataset.faults + plan.stream_faults()
    frames = []
    if settings.streams.video:
        frames = [frame for shot in dataset.shots.values() for frame in shot.frames]
    if "frames" not in settings.model.stages:
        frames = [frame for frame in frames if frame.boxes]
    frame_faults, unusable = _check_frames(plan, frames)
    cut = _cuts(plan, dataset, faults)

    def shared(field: str) -> int:
        pairs = {(getattr(question, field), question.split) for question in questions}
        return sum(count > 1 for count in Counter(value for value, _ in pairs).values())

    return Audit(
        format=format_name,
        release=plan.about.release,
        about=plan.about.summary,
        questions={split: dict(own) for split, own in counts.items()},
        frames=len(frames),
        unreadable_frames=len(frame_faults),
        boxes=sum(len(frame.boxes) for frame in frames if _are_given(frame.source, plan)),
        unusable_boxes=unusable,
        empty_streams={
            stream: sum(own.questions - getattr(own, stream) for own in coverage.values())
            for stream in STREAMS
        },
        repeated_options=sum(
            len({o.casefold() for o in q.options}) < len(q.options) for q in questions
        ),
        ids_in_several_splits=shared("id"),
        clips_in_several_splits=shared("clip"),
        scenes_in_several_splits=shared("scene"),
        cut=cut,
        clocks=_clocks(dataset),
        notices=dataset.notices,
        faults=list(dict.fromkeys(faults + frame_faults)),
    )


def _are_given(video: str, plan: Plan) -> bool:
    """Whether its boxes are known before the detector has run."""
    return not plan.inventory.boxes_from_detector or video in plan.inventory.boxed


def _clocks(dataset: Dataset) -> Clocks | None:
    spans = [
        (shot.frames[0].time, shot.frames[-1].time, shot.lines[0].start, shot.lines[-1].end)
        for shot in dataset.shots.values()
        if shot.frames and shot.lines
    ]
    if not spans:
        return None
    first, last, start, end = np.array(spans).T
    agreeing = int(((start <= last + 1) & (end >= first - 1)).sum())
    return Clocks(len(spans), agreeing, float(np.median(start + end - first - last)) / 2)


def _check_frames(plan: Plan, frames: Sequence[Frame]) -> tuple[list[Fault], int]:
    """Decodes every one, since nothing less shows a truncated JPEG."""
    tasks = [frames[n : n + _FRAMES_IN_A_TASK] for n in range(0, len(frames), _FRAMES_IN_A_TASK)]
    jobs = plan.settings.runtime.jobs or -1
    # Decoders release the GIL. Small images leave too much to Python, and gain from processes.
    parallel = joblib.Parallel(
        jobs, prefer="processes" if len(tasks) > 32 else "threads", return_as="generator"
    )
    faults, unusable = [], 0
    with progress_bar("Decoding frames", len(frames), "frame", leave=False) as bar:
        results = parallel(joblib.delayed(_check)(plan.source.root, task) for task in tasks)
        for task, (own_faults, own_unusable) in zip(tasks, results, strict=True):
            faults += own_faults
            unusable += own_unusable
            bar.update(len(task))
    return faults, unusable


def _check(root: Path, frames: Sequence[Frame]) -> tuple[list[Fault], int]:
    faults, unusable = [], 0
    for frame, image in zip(frames, read_frames(root, frames), strict=True):
        if isinstance(image, Fault):
            faults.append(image)
        else:
            rects = [box.rect for box in frame.boxes if box.rect]
            unusable += sum(visible_part(rect, *image.size) is None for rect in rects)
    return faults, unusable


def _cuts(plan: Plan, dataset: Dataset, faults: list[Fault]) -> dict[str, Cut]:
    settings = plan.settings
    try:
        tokenize = tokenizer(plan)
    except UserError as error:
        faults.append(Fault("encoders.text", "", "the cuts cannot be measured", str(error)[:-1]))
        return {}
    texts = {key: ShotText.of(shot) for key, shot in dataset.shots.items()}
    pieces = {piece for text in texts.values() for piece in text.pieces()}
    ordered = list(pieces.union(*((q.text, *q.options) for q in dataset.questions)))
    ids = dict(zip(ordered, map(np.array, tokenize(ordered)), strict=True))

    builder = builder_for(settings)
    cuts = {stream: Cut() for stream in STREAMS}
    for question in dataset.questions:
        whole = text_example(question, [texts[s] for s in question.shots], ids, settings.streams)
        lengths = [len(piece.ids) for piece in (whole.question, *whole.options)]
        faults += length_faults(lengths, dataset.files[question.split], f"id {question.id}")
        kept = builder.within_limits(whole, settings)
        meta = whole.meta if settings.story.time else distinct(whole.meta)
        cuts["subtitles"].add(token_count(whole.subtitles), token_count(kept.subtitles))
        cuts["meta"].add(token_count(meta), token_count(kept.meta))
        if settings.streams.video and _are_given(question.scene, plan):
            frames = (frame for shot in question.shots for frame in dataset.shots[shot].frames)
            boxes = sum(len(frame.boxes) for frame in frames if question.covers(frame.time))
            cuts["video"].add(boxes, min(boxes, settings.model.max_boxes))
    return cuts
