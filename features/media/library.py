"""A folder of videos, with their subtitles and boxes. A video is opened when it is asked about."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from storyqa.features.faults import Fault, FaultError, read_once
from storyqa.features.media import subtitles
from storyqa.features.media.dialogue import choose_sidecar, embedded_lines, match_sidecars
from storyqa.features.media.footage import (
    WHOLE_FRAME,
    Scene,
    default_boxes,
    detects_people,
    sampled_frames,
    tolerance,
    walk,
)
from storyqa.features.media.frames import is_image, is_vector_file, is_video
from storyqa.features.media.parsing import boxed_frame, find, person_box, person_name, table_named
from storyqa.features.media.tables import Row, name_unread_columns, read_table
from storyqa.features.records import MAX_SECONDS, Box, Dataset, Frame, Line, tidy
from storyqa.features.settings import DataSettings

VIDEO_SPELLINGS = (
    *("videoid", "video_id", "vid_name", "video_name", "video_path", "video_file", "vid"),
    *("clip", "file", "filename", "file_name"),
)

_CORNERS = ("left", "top", "right", "bottom")
_BOX_SPELLINGS = {
    "video": VIDEO_SPELLINGS,
    "time": ("seconds", "timestamp"),
    "left": ("x1", "xmin", "x_min"),
    "top": ("y1", "ymin", "y_min"),
    "right": ("x2", "xmax", "x_max"),
    "bottom": ("y2", "ymax", "y_max"),
    "name": ("character", "person"),
    "behaviour": ("behavior",),
}
_OTHER_SUBTITLES = (".ass", ".ssa", ".sub", ".sbv", ".smi", ".ttml")
_SUGGESTIONS = 10  # each compares a name with every video's
_NAMES_SHOWN = 8
_FOLDER_RATE = 3  # frames a second, in a folder of TVQA's that stands for a video

MAX_PICTURES = 2000

_COUNTER = re.compile(r"[ ._-]+\d+$|\s*\(\d+\)$")  # "Ann_2" is Ann; "Haeyoung2" is a name


def media_files(root: Path, depth: float = math.inf) -> list[str]:
    names = list(walk(root, depth))
    videos = {PurePosixPath(name).stem for name in names if is_video(name)}
    return [
        name
        for name in names
        if is_video(name)
        or _is_subtitles(name)
        # Vectors that were made elsewhere stand in for a video that is not here.
        or (is_vector_file(name) and PurePosixPath(name).stem not in videos)
    ]


def box_folders(root: Path, names: Iterable[str]) -> list[Path]:
    """Where a table of boxes may lie: at the top, or beside a video."""
    beside = {name.rpartition("/")[0] for name in names if is_video(name)}
    return [root / folder for folder in sorted({"", *beside})]


class Library:
    """What it reads joins `dataset`."""

    def __init__(
        self, root: Path, names: Sequence[str], settings: DataSettings, dataset: Dataset
    ) -> None:
        self.root, self._settings, self.dataset = root, settings, dataset
        videos = [name for name in names if not _is_subtitles(name)]
        self._known_as: dict[str, set[str]] = defaultdict(set)
        for name in videos:
            for alias in _aliases(name):
                self._known_as[alias.casefold()].add(name)
        readable = [name for name in names if name.lower().endswith(subtitles.SUFFIXES)]
        self._sidecars, self._unmatched = match_sidecars(videos, readable)
        self._unreadable = [name for name in names if name.lower().endswith(_OTHER_SUBTITLES)]
        self._passed_over: list[str] = []
        self._subtitles: dict[str, Path] = {}  # those that the user names
        self._boxes: dict[str, dict[float, set[Box]]] = defaultdict(lambda: defaultdict(set))
        self._has_labels = self._has_tracks = False
        self._scenes: dict[str, tuple[Scene, float] | Fault] = {}
        self._remedies: dict[str, str] = {}

    def source(self, row: Row) -> str:
        """A whole path wins over a bare name, and the exact letter case over another."""
        name = _video_name(row)
        if not name:
            raise row.fault("it names no video", "Fill that cell in, or remove the row")
        found = sorted(self._known_as.get(name.casefold(), ()))
        for fits in (
            lambda source: name.casefold() in [alias.casefold() for alias in _aliases(source)[:2]],
            lambda source: name in _aliases(source),
        ):
            found = list(filter(fits, found)) or found
        if len(found) > 1:
            raise row.fault(f"the video could be {' or '.join(found)}", "Give its whole path")
        if not found:
            problem = f"there is no video {row('video')!r} in the folder"
            raise row.fault(problem, self._remedy(name))
        return found[0]

    def skips(self, row: Row) -> bool:
        """Whether the row's video is missing, and the user has said to do without such videos."""
        name = _video_name(row).casefold()
        return self._settings.skip_missing_videos and bool(name) and name not in self._known_as

    def use_subtitles(self, source: str, path: Path) -> None:
        self._subtitles[source] = path

    def use_boxes(self, path: Path | None = None, only: Collection[str] = ()) -> None:
        """By default, those beside the videos. With `only`, other videos' rows are passed over."""
        if path:
            self._read_boxes(path, only)
        elif self._settings.boxes in ("auto", "given"):
            videos = only or set().union(*self._known_as.values())
            for folder in box_folders(self.root, videos):
                if table := table_named(folder, "boxes"):
                    self._read_boxes(table, only)

    def _read_boxes(self, path: Path, only: Collection[str]) -> None:
        self.dataset.files |= {"video": path.name, "meta": path.name}
        rows = read_table(path, ("video", "time", *_CORNERS), self.dataset, _BOX_SPELLINGS)
        name_unread_columns(rows, {*_BOX_SPELLINGS, "emotion"}, self.dataset, "not read")
        for row in rows:
            self._has_labels |= not row.cells.keys().isdisjoint(("behaviour", "emotion"))
            name = _video_name(row).casefold()
            named = self._known_as.get(name) or self._known_as.get(name.rpartition("/")[2], set())
            asked_about = [source for source in named if source in only]
            if (only and not asked_about) or self.skips(row):
                continue
            with self.dataset.collecting_faults():
                source = asked_about[0] if len(asked_about) == 1 else self.source(row)
                time = row.seconds("time")
                if time is None:
                    raise row.fault("the time is empty", "Give the second at which the box is seen")
                box = _box(row)
                self._boxes[source][time].add(box)

    def use_cast(self, folder: Path | None = None) -> None:
        """People are then looked for, even by a model that otherwise sees only whole frames."""
        if not (folder := folder or cast_folder(self.root)):
            return
        if self._settings.boxes == "frame":
            self.dataset.notices.append(f"{folder.name} is not read, since data.boxes is frame.")
            return
        for name, paths in read_cast(folder, self.dataset.notices).items():
            self.dataset.cast[name] = [os.path.relpath(path, self.root) for path in paths]

    def scene(self, source: str) -> tuple[Scene, float]:
        """With the second at which its picture ends."""
        return read_once(self._scenes, source, lambda: self._read(source))

    def finish(self) -> None:
        """Notes the streams that have no file at all, and the files that were not used."""
        if not (self._sidecars or self._unmatched or self._unreadable or self._has_tracks):
            self.dataset.absent.append("subtitles")
        if not self._has_labels:
            self.dataset.absent.append("meta")
        for names, fate in (
            (self._unmatched, "fit no video"),
            (self._unreadable, "are not read, since they are not SRT or WebVTT"),
            (
                self._passed_over,
                "are passed over for another of the same video (see data.language)",
            ),
        ):
            shown = ", ".join(names[:_NAMES_SHOWN])
            if len(names) > _NAMES_SHOWN:
                shown += f" and {len(names) - _NAMES_SHOWN:,} more"
            if names:
                self.dataset.notices.append(f"These subtitle files {fate}: {shown}.")

    def _read(self, source: str) -> tuple[Scene, float]:
        if is_vector_file(source):
            end = float(MAX_SECONDS)
            scene = Scene(source, [], self._lines(source, end))
        elif (self.root / source).is_dir():
            names = list(filter(is_image, walk(self.root / source)))
            boxes = default_boxes(self._settings)
            frames = [Frame(f"{source}/{x}", n / _FOLDER_RATE, boxes) for n, x in enumerate(names)]
            end = len(names) / _FOLDER_RATE
            scene = Scene(source, self._with_boxes(source, frames, end), self._lines(source, end))
        else:
            sampled, facts = sampled_frames(self.root, source, self._settings, self.dataset)
            frames = self._with_boxes(source, sampled, facts.end)
            end = facts.end
            lines = self._lines(source, facts.length)
            if not lines and facts.subtitle_tracks:
                language, notices = self._settings.language, self.dataset.notices
                lines = embedded_lines(self.root, source, language, notices)
                self._has_tracks |= bool(lines)
            sound = 0.0
            if not lines and facts.sound_tracks:
                self.dataset.spoken.append(source)
                sound = facts.length
            scene = Scene(source, frames, lines, sound)
        self.dataset.shots.update(scene.shots)
        return scene, end

    def _with_boxes(self, source: str, sampled: list[Frame], end: float) -> list[Frame]:
        if source not in self._boxes:
            if not (detects_people(self._settings) or self.dataset.cast):
                return sampled
            self.dataset.boxes_from_detector = True
            return [replace(frame, boxes=WHOLE_FRAME) for frame in sampled]
        frames = [
            boxed_frame(source, time, boxes) for time, boxes in sorted(self._boxes[source].items())
        ]
        if frames[-1].time > end:
            problem = f"a box at {frames[-1].time:g} s is past the end of {source}, {end:.1f} s"
            remedy = "Give times in seconds, not frames"
            raise FaultError(self.dataset.files["video"], "", problem, remedy)
        self.dataset.boxed.append(source)
        if any(box.name for frame in frames for box in frame.boxes):
            self.dataset.named.append(source)
        whole = sampled if self._settings.boxes == "given" else []
        return sorted(whole + frames, key=lambda frame: frame.time)

    def _lines(self, source: str, length: float) -> Sequence[Line]:
        path = self._subtitles.get(source)
        if not path:
            if not (files := self._sidecars.get(source)):
                return []
            chosen = choose_sidecar(source, files, self._settings.language)
            self._passed_over += [file.path for file in files if file.path != chosen]
            path = self.root / chosen
        if not (lines := subtitles.read_subtitles(path)):
            # A header alone is what tools write for a clip in which no caption falls.
            if path.suffix.lower() == ".vtt" and path.stat().st_size:
                self.dataset.notices.append(f"{path.name} has no lines, so it is not used.")
                return []
            raise FaultError(path.name, "", "it has no lines", "Export it again, or delete it")
        kept = [line for line in lines if line.start <= length + tolerance(length)]
        late = f"{len(lines) - len(kept):,} of its {len(lines):,} lines"
        problem = f"{late} lie past the end of {source}, {length:.1f} s"
        if 2 * len(kept) <= len(lines):
            raise FaultError(path.name, "", problem, "Shift or cut the subtitles to fit the video")
        if kept != lines:
            self.dataset.notices.append(f"{path.name}: {problem}, and are left out.")
        return kept

    def _remedy(self, name: str) -> str:
        if (self.root / name).is_file() and ".." not in name and not Path(name).is_absolute():
            return "If that file is a video, give it a video's suffix, such as .mkv"
        if name not in self._remedies and len(self._remedies) < _SUGGESTIONS:
            near = get_close_matches(name.casefold(), self._known_as, 1, cutoff=0.5)
            self._remedies[name] = f"The nearest is {min(self._known_as[near[0]])}" if near else ""
        return self._remedies.get(name) or "Add it, or set data.skip_missing_videos=true"


def _video_name(row: Row) -> str:
    return tidy(row("video")).replace("\\", "/").removeprefix("./")


def _is_subtitles(name: str) -> bool:
    return name.lower().endswith(subtitles.SUFFIXES + _OTHER_SUBTITLES)


def _aliases(source: str) -> list[str]:
    """Its path and its name, each with and without the suffix."""
    path = PurePosixPath(tidy(source))
    return [str(path), str(path.with_suffix("")), path.name, path.stem]


def _box(row: Row) -> Box:
    rect = None
    if any(row(corner) for corner in _CORNERS):
        left, top, right, bottom = map(row.number, _CORNERS)
        if max(left, top, right, bottom) <= 1 and left < right:
            raise row.fault("the corners are fractions of the frame", "Give them in pixels")
        rect = left, top, right, bottom
    return person_box(rect, row("name"), row("behaviour"), row("emotion"))


def cast_folder(root: Path) -> Path | None:
    return folder if (folder := find(root, "cast")) and folder.is_dir() else None


def read_cast(folder: Path, notices: list[str]) -> dict[str, list[Path]]:
    """Each name's pictures: NAME.jpg, NAME_2.jpg, or any in a folder NAME."""
    files = list(walk(folder))
    found = defaultdict(list)
    spellings: dict[str, str] = {}
    for path in map(PurePosixPath, filter(is_image, files)):
        written = path.parts[0] if len(path.parts) > 1 else _COUNTER.sub("", path.stem)
        if not (name := person_name(written.replace("_", " "))):
            raise FaultError(str(folder / path), "", "it names nobody", "Call it Ann.jpg, say")
        found[spellings.setdefault(name.casefold(), name)].append(folder / path)
    if not 0 < (count := sum(map(len, found.values()))) <= MAX_PICTURES:
        problem = f"it has {count:,} JPEG, PNG or WebP pictures, and needs 1 to {MAX_PICTURES:,}"
        remedy = "Keep a few for each name, such as Ann.jpg, or rename the folder if it is no cast"
        raise FaultError(str(folder), "", problem, remedy)
    if others := ", ".join(name for name in files if not is_image(name)):
        notices.append(f"{folder.name}: only JPEG, PNG and WebP are read, and not {others}.")
    return dict(found)
