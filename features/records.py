"""What every dataset becomes. Times are seconds on one clock for each scene."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.faults import Fault, FaultError

SPLITS = ("train", "val", "test")
MAX_CHARACTERS = 10_000  # of one question, option or subtitle line
MAX_SECONDS = 24 * 3600  # of one video
MAX_PIXELS = 50_000_000  # of one frame; an 8K frame has 33 million

_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f]")  # with a terminal's colours

Rect = tuple[float, float, float, float]  # left, top, right, bottom, in pixels
Label = int | str


class Box(Struct, frozen=True, array_like=True, gc=False):
    """One person in one frame. Without a rect, the whole frame stands for them."""

    rect: Rect | None = None
    name: str = ""
    behaviour: str = ""
    emotion: str = ""


class Frame(Struct, frozen=True, array_like=True, gc=False):
    source: str  # an image, or a video to be sampled at `time`; relative to the dataset
    time: float
    boxes: tuple[Box, ...]


class Line(Struct, frozen=True, array_like=True, order=True, gc=False):
    start: float
    end: float
    speaker: str
    text: str


class Shot(Struct, frozen=True, array_like=True, gc=False):
    """The unit of encoding. Frames and lines are in time order."""

    id: str
    scene: str
    frames: tuple[Frame, ...] = ()
    lines: tuple[Line, ...] = ()


class Question(Struct, frozen=True, gc=False):
    id: Label
    split: str
    text: str
    options: tuple[str, ...]
    answer: int | None
    level: Label  # the group under which results are reported
    clip: str
    scene: str  # all of the question's shots belong to it
    shots: tuple[str, ...]
    span: tuple[float, float] | None = None  # narrows the shots to these times

    def covers(self, start: float, end: float = -math.inf) -> bool:
        """Whether any of a stretch of time, or an instant, falls within the span."""
        first, last = self.span or (-math.inf, math.inf)
        return start < last and (start >= first or end > first)

    def during(self, lines: Iterable[Line]) -> list[Line]:
        """Those that it covers, in time order."""
        return sorted(line for line in lines if self.covers(line.start, line.end))


class About(Struct, frozen=True):
    """What a reader knows of its dataset that bears on the results."""

    release: str | None = None  # which one the splits' sizes match
    title: str = ""  # for the report, if the files are known to be of a certain dataset
    terms: str = ""  # what they say of sharing its text and pictures
    levels: dict[str, str] = {}  # what each one asks for
    summary: str = ""  # for the audit
    notes: list[str] = []  # for every result
    # Accuracies from papers, by split, system and column.
    published: dict[str, dict[str, dict[str, float]]] = {}
    unlike_published: str = ""  # why they cannot be set beside results on these files


class Inventory(Struct, kw_only=True):
    """What a dataset's or a film's files provide, and so which stages it needs."""

    boxes_from_detector: bool = False
    is_sample: bool = False  # `storyqa sample` wrote it
    boxed: list[str] = []  # videos that need no detector even so, since a table gives their boxes
    named: list[str] = []  # those of them in which the table names anyone
    spoken: list[str] = []  # videos with sound and no subtitles
    cast: dict[str, list[str]] = {}  # each name's pictures, relative to the dataset
    absent: list[str] = []  # streams that this kind of dataset may lack, and has no file for
    corrected: list[str] = []  # videos that need more than decoding to look as a player shows them
    files: dict[str, str] = {}  # where each split or stream came from, for messages
    notes: list[str] = []  # what every result on it should say


class Dataset(Inventory):
    """A reader's result: the sound records, and a fault for each of the others."""

    questions: list[Question] = []
    shots: dict[str, Shot] = {}
    faults: list[Fault] = []
    notices: list[str] = []  # what was ignored or changed in reading
    # What else the files say of each question, by its split and then its id.
    columns: dict[str, dict[str, dict[str, str]]] = {}

    def add(self, question: Question, file: str, columns: dict[str, str] | None = None) -> None:
        self.questions.append(question)
        self.files[question.split] = file
        if columns:
            self.columns.setdefault(question.split, {})[str(question.id)] = columns

    @contextmanager
    def collecting_faults(self) -> Iterator[None]:
        """Skip the rest of a faulty record, so that all faults can be reported together."""
        try:
            yield
        except FaultError as error:
            self.faults.append(error.fault)


def clean_text(text: str, file: str, record: str) -> str:
    """Tidied, or a fault if it is past the limit."""
    if len(text) > MAX_CHARACTERS:
        problem = f"a text has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}"
        raise FaultError(file, record, problem, "Shorten or split it")
    return tidy(text)


def refuse_oversized(source: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        problem = f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels"
        raise FaultError(source, "", problem, "Scale the frames and their boxes down")


def tidy(text: str) -> str:
    """One form for accents, and one space for each run of spaces or control characters."""
    if not text.isprintable():
        text = _CONTROLS.sub(" ", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


def checked(question: Question, file: str, record: str) -> Question:
    """The question with its text cleaned, or a fault if it cannot be asked."""
    text = clean_text(question.text, file, record)
    options = tuple(clean_text(option, file, record) for option in question.options)
    if not text:
        raise FaultError(file, record, "the question is empty", "Write it, or remove the record")
    if len(options) < 2:
        raise FaultError(file, record, "there are fewer than two options", "Add the others")
    if question.answer is None and question.split == "train":
        raise FaultError(file, record, "a training question has no answer", "Add its answer")
    if question.answer is not None and not 0 <= question.answer < len(options):
        problem = f"the answer index {question.answer} is out of range"
        raise FaultError(file, record, problem, f"Use 0 to {len(options) - 1}")
    return replace(question, text=text, options=options)


def label_order(label: Label) -> tuple[bool, Label]:
    """A sort key that puts numbers, in order, before names."""
    return isinstance(label, str), label
