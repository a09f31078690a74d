"""One reader for each dataset. Every module in this folder is one, with the members of `Reader`.

A reader may also define `about(sizes, settings) -> About`, from each split's number of questions.
answers.json is `{id: index}`, unless it defines `submission(predictions, answers)`, which are both
by id, or `submission_of_rows(rows)`, which gets what `Row.as_given` kept, each with its prediction.
"""

import json
from collections import Counter
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Protocol, cast

from msgspec.structs import replace

from storyqa.features.faults import Fault, UserError
from storyqa.features.media.tables import AS_GIVEN
from storyqa.features.records import About, Dataset, Label, label_order
from storyqa.features.settings import DataSettings

FORMATS = tuple(module.name for module in iter_modules(__path__))


class Reader(Protocol):
    LAYOUT: str  # the files that it looks for, in words, for error messages
    VERSION: int  # raise it whenever the same files would give other records

    def recognises(self, root: Path) -> bool: ...

    def files(self, root: Path) -> list[str]:
        """Every file, relative to `root`, whose content or presence `read` depends on."""

    def read(self, root: Path, settings: DataSettings) -> Dataset: ...


def reader(format_name: str) -> Reader:
    if format_name not in FORMATS:
        raise UserError(f"data.format must be auto or one of {', '.join(FORMATS)}.")
    return cast(Reader, import_module(f"{__name__}.{format_name}"))


def about_dataset(format_name: str, sizes: Mapping[str, int], settings: DataSettings) -> About:
    own = getattr(reader(format_name), "about", None)
    return cast(About, own(sizes, settings)) if own else About()


def submission(
    format_name: str,
    predictions: Mapping[Label, int],
    answers: Mapping[Label, int],
    columns: Mapping[Label, Mapping[str, str]],
) -> object:
    """The content of answers.json as the dataset's scorer takes it: a JSON value, or bytes."""
    if of_ids := getattr(reader(format_name), "submission", None):
        return of_ids(predictions, answers)
    if not (of_rows := getattr(reader(format_name), "submission_of_rows", None)):
        return {str(key): index for key, index in predictions.items()}
    if not all(AS_GIVEN in own for own in columns.values()):
        raise UserError("An older storyqa made these shards. Run `make features DATA=FOLDER`.")
    kept = [(json.loads(columns[key][AS_GIVEN]), index) for key, index in predictions.items()]
    return of_rows([(row, index) for (_, row), index in sorted(kept, key=lambda one: one[0][0])])


def recognise(root: Path, settings: DataSettings) -> str:
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Name the dataset's folder: DATA=FOLDER.")
    candidates = FORMATS if settings.format == "auto" else (settings.format,)
    found = [name for name in candidates if reader(name).recognises(root)]
    if len(found) > 1:
        raise UserError(f"{root} could be {' or '.join(found)}. Choose: SET=data.format=NAME.")
    if not found:
        layouts = "".join(f"\n  {name}: {reader(name).LAYOUT}" for name in candidates)
        raise UserError(f"{root} holds no dataset that storyqa knows. It looked for:{layouts}")
    return found[0]


def read_dataset(root: Path, format_name: str, settings: DataSettings) -> Dataset:
    """The dataset in an order of its own, less the shots that no question is about."""
    dataset = reader(format_name).read(root, settings)
    questions = sorted(dataset.questions, key=lambda q: (q.split, label_order(q.id)))
    faults = dataset.faults
    for (split, key), count in Counter((q.split, str(q.id)) for q in questions).items():
        if count > 1:
            file = dataset.files.get(split, split)
            faults.append(Fault(file, f"id {key}", f"it is used {count} times", "Renumber them"))
    if not questions and not faults:
        faults.append(Fault(str(root), "", "there are no questions", "Add some"))
    asked_about = sorted({shot for question in questions for shot in question.shots})
    shots = {shot: dataset.shots[shot] for shot in asked_about}
    return replace(dataset, questions=questions, shots=shots)
