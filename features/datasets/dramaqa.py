"""DramaQA, as it is delivered. docs/data.md lists the layout and its quirks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct
from msgspec.structs import astuple, replace

from storyqa.features.faults import FaultError
from storyqa.features.media.parsing import (
    boxed_frame,
    find,
    finite,
    json_text,
    parse_json,
    person_box,
    person_name,
    read_object,
    relative,
)
from storyqa.features.records import (
    SPLITS,
    About,
    Box,
    Dataset,
    Frame,
    Label,
    Line,
    Question,
    Shot,
    checked,
    clean_text,
)
from storyqa.features.settings import DataSettings

QUESTIONS = "AnotherMissOh_QA"
QUESTION_FILE = "AnotherMissOhQA_{}_set.json"
SCRIPT = "AnotherMissOh_script.json"
VISUAL = "AnotherMissOh_Visual.json"
IMAGES = "AnotherMissOh_images"
SAMPLE_MARKER = "SAMPLE.txt"
LAYOUT = f"{QUESTIONS}/{QUESTION_FILE.format('*')}, {SCRIPT}, {VISUAL}, {IMAGES}/"
VERSION = 2

PAPER_RELEASE = "June 2020 (the paper's)"
RELEASES = {(11_118, 3_412, 3_453): PAPER_RELEASE, (18_465, 3_889, 4_019): "the later one"}

_LEVELS = {
    "1": "one fact in a shot",
    "2": "several facts in a shot",
    "3": "the order of events in a scene",
    "4": "a cause in a scene",
}

# Tables 1 and 2 of Bebensee and Zhang, on the release of June 2020.
_VAL = ("Overall", "Difficulty avg.")
_TEST = ("Level 1", "Level 2", "Level 3", "Level 4", *_VAL)

_PUBLISHED = {
    "val": {
        name: dict(zip(_VAL, figures, strict=True))
        for name, figures in {
            "qa": (0.5630, 0.5566),
            "dmm": (0.7201, 0.6421),
            "discriminative": (0.7207, 0.6654),
            "paper": (0.7711, 0.7256),
        }.items()
    },
    "test": {
        name: dict(zip(_TEST, figures, strict=True))
        for name, figures in {
            "dot": (0.5146, 0.4766, 0.4146, 0.5038, 0.4898, 0.4774),
            "mlp": (0.3029, 0.2773, 0.2818, 0.2743, 0.2895, 0.2841),
            "dmm": (0.7569, 0.7110, 0.5603, 0.5592, 0.6924, 0.6469),
            "paper": (0.8064, 0.7843, 0.6846, 0.6870, 0.7724, 0.7406),
        }.items()
    },
}

_LONGEST_LINE, _SECONDS_A_WORD = 30, 0.4

# Neither admits a slash or a leading dot, so a frame's path cannot leave the dataset.
_VID = re.compile(r"(\w[\w -]*)_(\d+)_(\d+)")
_FRAME_ID = re.compile(rf"{_VID.pattern}_(IMAGE_(\d+))")


class _Question(Struct):
    qid: Label
    que: str
    answers: tuple[str, ...]
    vid: str
    q_level_logic: int
    shot_contained: Annotated[list[int], Meta(max_length=10_000)] = []
    correct_idx: int | None = None


class _Subtitle(Struct):
    st: float | str
    et: float | str
    utter: str
    speaker: str | None = None


class _Speech(Struct):
    contained_subs: list[_Subtitle] | str


class _Rect(Struct, gc=False):
    min_x: float | str | None
    min_y: float | str | None
    max_x: float | str | None
    max_y: float | str | None


class _PersonInfo(Struct, gc=False):
    full_rect: _Rect | None
    behavior: str | None = None
    emotion: str | None = None


class _Person(Struct, gc=False):
    person_info: _PersonInfo
    person_id: str | None = None


class _Frame(Struct, gc=False):
    frame_id: str
    persons: list[_Person]


class _ListedShot(Struct):
    vid: str
    image_info: Raw


def recognises(root: Path) -> bool:
    return bool(_question_files(root))


def files(root: Path) -> list[str]:
    others = (find(root, name) for name in (SCRIPT, VISUAL, SAMPLE_MARKER))
    return relative(root, [*_question_files(root).values(), *others])


def read(root: Path, settings: DataSettings) -> Dataset:
    dataset = Dataset(is_sample=(root / SAMPLE_MARKER).exists())
    dataset.files = {"subtitles": SCRIPT, "meta": VISUAL, "video": VISUAL}
    lines: dict[str, tuple[Line, ...]] = {}
    frames: dict[str, tuple[Frame, ...]] = {}
    with dataset.collecting_faults():
        lines = _read_script(find(root, SCRIPT), dataset)
    with dataset.collecting_faults():
        frames = _read_visual(find(root, VISUAL), dataset, settings.frame_rate)
    shots_of_scene: dict[str, dict[int, str]] = defaultdict(dict)
    for vid in sorted(lines.keys() | frames.keys()):
        # Some copies list a scene's lines again under its own id, which ends in 0000.
        if (parts := _VID.fullmatch(vid)) and int(parts[3]):
            scene = f"{parts[1]}_{parts[2]}"
            shots_of_scene[scene][int(parts[3])] = vid
            dataset.shots[vid] = Shot(vid, scene, frames.get(vid, ()), lines.get(vid, ()))

    for split, path in _question_files(root).items():
        with dataset.collecting_faults():
            for number, raw in enumerate(parse_json(json_text(path), list[Raw], path.name), 1):
                with dataset.collecting_faults():
                    given = parse_json(raw, _Question, path.name, f"record {number}")
                    dataset.add(_question(given, split, shots_of_scene, path.name), path.name)
    return dataset


def submission(predictions: Mapping[Label, int], *_: object) -> object:
    return [{"qid": qid, "correct_idx": index} for qid, index in predictions.items()]


def about(sizes: Mapping[str, int], settings: DataSettings) -> About:
    release = RELEASES.get((sizes.get("train", 0), sizes.get("val", 0), sizes.get("test", 0)))
    return About(
        release,
        title=f"DramaQA, release: {release}" if release else "",
        terms="DramaQA's terms do not allow you to share it." if release else "",
        levels=_LEVELS if release else {},
        summary=f"release: {release or 'none that is known'}",
        published=_PUBLISHED,
        unlike_published=""
        if release == PAPER_RELEASE
        else "This is not the paper's release of DramaQA",
    )


def _question_files(root: Path) -> dict[str, Path]:
    folder = find(root, QUESTIONS) or root
    names = {split: QUESTION_FILE.format(split) for split in SPLITS}
    return {
        split: path
        for split, name in names.items()
        if (path := find(folder, name) or find(root, name))
    }


def _question(
    given: _Question, split: str, shots_of_scene: Mapping[str, Mapping[int, str]], file: str
) -> Question:
    record = f"qid {given.qid}"
    parts = _VID.fullmatch(given.vid.strip())
    if not parts:
        problem = f"the vid {given.vid!r} is malformed"
        raise FaultError(file, record, problem, "Use EPISODE_001_0001")
    bounds = [int(parts[3])] if int(parts[3]) else given.shot_contained
    if not bounds:
        raise FaultError(file, record, "a scene has no shot_contained", "Give [first, last]")
    scene = f"{parts[1]}_{parts[2]}"
    first = min(bounds)
    last = max(bounds)
    annotated = sorted(shots_of_scene.get(scene, {}).items())
    question = Question(
        id=int(given.qid) if str(given.qid).isdecimal() else given.qid,
        split=split,
        text=given.que,
        options=given.answers,
        answer=given.correct_idx,
        level=given.q_level_logic,
        clip=parts[0],
        scene=scene,
        shots=tuple(vid for number, vid in annotated if first <= number <= last),
    )
    return checked(question, file, record)


def _read_script(path: Path | None, dataset: Dataset) -> dict[str, tuple[Line, ...]]:
    lines, mended = {}, set()
    for vid, raw in read_object(path, dict[str, Raw]).items():
        with dataset.collecting_faults():
            given = set(_lines(raw, vid))
            lines[vid] = tuple(sorted(set(map(_with_likely_end, given))))
            mended |= given.difference(lines[vid])
    if mended:
        dataset.notices.append(
            f"{SCRIPT}: {len(mended):,} lines end before they start, or over {_LONGEST_LINE} s "
            "after. Their ends are estimated from their words."
        )
    return lines


def _with_likely_end(line: Line) -> Line:
    """A wrong end would put every later frame "during" the line."""
    if 0 <= line.end - line.start <= _LONGEST_LINE:
        return line
    length = min(_LONGEST_LINE, 1 + _SECONDS_A_WORD * len(line.text.split()))
    return replace(line, end=line.start + length)


def _lines(raw: Raw, vid: str) -> Iterator[Line]:
    kind: Any = _Speech | str | None
    speech = parse_json(raw, kind, SCRIPT, vid)
    if not isinstance(speech, _Speech) or isinstance(speech.contained_subs, str):
        return  # merged copies write "." for a shot without speech
    for sub in speech.contained_subs:
        if text := clean_text(sub.utter, SCRIPT, vid):
            start, end = finite(sub.st, SCRIPT, vid), finite(sub.et, SCRIPT, vid)
            yield Line(start, end, person_name(sub.speaker), text)


def _read_visual(path: Path | None, dataset: Dataset, rate: float) -> dict[str, tuple[Frame, ...]]:
    by_shot = read_object(path, dict[str, Raw])
    parts = {vid: [raw] for vid, raw in by_shot.items()}
    if "visual_results" in by_shot:
        parts = defaultdict(list)
        for shot in parse_json(by_shot["visual_results"], list[_ListedShot], VISUAL):
            parts[shot.vid].append(shot.image_info)
    frames = {}
    for vid, raws in parts.items():
        with dataset.collecting_faults():
            given = [frame for raw in raws for frame in parse_json(raw, list[_Frame], VISUAL, vid)]
            frames[vid] = _frames(given, rate, vid)
    return frames


def _frames(given: list[_Frame], frame_rate: float, vid: str) -> tuple[Frame, ...]:
    boxes: dict[tuple[float, str], set[Box]] = defaultdict(set)
    for frame in given:
        if not (parts := _FRAME_ID.fullmatch(frame.frame_id)):
            problem = f"the frame_id {frame.frame_id!r} names no file inside the dataset"
            raise FaultError(VISUAL, vid, problem, f"Use {vid}_IMAGE_<number>")
        episode, scene, shot, image, number = parts.groups()
        source = f"{IMAGES}/{episode}/{scene}/{shot}/{image}.jpg"
        found = (_box(person, frame.frame_id) for person in frame.persons)
        boxes[int(number) / frame_rate, source].update(found)
    return tuple(boxed_frame(source, time, boxes[time, source]) for time, source in sorted(boxes))


def _box(person: _Person, frame_id: str) -> Box:
    """With an empty coordinate, it is the whole frame."""
    info, rect = person.person_info, None
    if info.full_rect and {"", None}.isdisjoint(corners := astuple(info.full_rect)):
        left, top, right, bottom = (finite(corner, VISUAL, frame_id) for corner in corners)
        rect = left, top, right, bottom
    return person_box(rect, person.person_id, info.behavior, info.emotion)
