"""The `cast` folder: a picture or a few of each character."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from storyqa.features.faults import FaultError
from storyqa.features.media.footage import walk
from storyqa.features.media.frames import is_image
from storyqa.features.media.parsing import find, person_name

MAX_PICTURES = 2000

_COUNTER = re.compile(r"[ ._-]+\d+$|\s*\(\d+\)$")  # "Ann_2" is Ann; "Haeyoung2" is a name


def cast_folder(root: Path) -> Path | None:
    return folder if (folder := find(root, "cast")) and folder.is_dir() else None


def read_cast(folder: Path, notices: list[str]) -> dict[str, list[Path]]:
    """Each name's pictures: NAME.jpg, NAME_2.jpg, or any in a folder NAME."""
    files, found, spellings = list(walk(folder)), defaultdict(list), dict[str, str]()
    for path in map(PurePosixPath, filter(is_image, files)):
        written = path.parts[0] if len(path.parts) > 1 else _COUNTER.sub("", path.stem)
        if not (name := person_name(written.replace("_", " "))):
            raise FaultError(str(folder / path), "", "it names nobody", "Call it Ann.jpg, say")
        found[spellings.setdefault(name.casefold(), name)].append(folder / path)
    if not 0 < (count := sum(map(len, found.values()))) <= MAX_PICTURES:
        problem = f"it has {count:,} JPEG, PNG or WebP pictures, and needs 1 to {MAX_PICTURES:,}"
        remedy = "Keep a few for each name, such as Ann.jpg, or rename the folder if it is no cast"
        raise FaultError(str(folder), "", problem, remedy)
    if others := [name for name in files if not is_image(name)]:
        notices.append(
            f"{folder.name}: only JPEG, PNG and WebP are read, and not {', '.join(others)}."
        )
    return dict(found)
