"""A study's file as runs, each with its settings. See docs/studies.md."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from storyqa.features.faults import UserError
from storyqa.pipeline.config import Count, Settings, flatten
from storyqa.pipeline.layers import layered, model_name, named_by_the_user, read_toml, without_model
from storyqa.pipeline.store.workdir import WorkFolder


class _File(Struct, forbid_unknown_fields=True):
    variants: dict[str, dict[str, Any]] = {}
    sweep: dict[str, Any] = {}
    seeds: Annotated[tuple[Count, ...], Meta(min_length=1)] = (0,)
    reference: str = ""
    undo: list[str] = []  # presets that must not reach the variants from the layers below
    settings: dict[str, Any] = {}


class Study:
    def __init__(
        self,
        name: str,
        work: WorkFolder,
        base: Settings,
        sets: Sequence[str] = (),
        seeds: Sequence[int] = (),
    ) -> None:
        try:
            file = msgspec.convert(read_toml(name, "study/plans"), _File)
        except msgspec.ValidationError as error:
            raise UserError(f"{name} is not a study: {error}. See docs/studies.md.") from None
        if model_name(base) in file.undo:
            base = without_model(base)
        base = named_by_the_user(base, dict(flatten(file.settings)), name)
        self.runs: dict[str, dict[str, Settings]] = {}  # by variant, then by run
        for variant, table in _variants(file, name):
            configs = _configs(table.pop("config", []), Path(name).parent)
            # SET can shorten a preset's schedule, but cannot undo what the variant is about.
            settings = named_by_the_user(layered(base, configs, sets), table, f"{name}, {variant}")
            if variant in self.runs:
                raise UserError(f"{name}: two values of the sweep would both be called {variant}.")
            self.runs[variant] = {}
            for seed in seeds or file.seeds:
                run = work.run(f"{Path(name).stem}.{variant}.seed{seed}").name
                self.runs[variant][run] = settings.updated({"train.seed": seed})
        self.reference = file.reference or next(iter(self.runs))
        if self.reference not in self.runs:
            raise UserError(f"{name}: the reference must be one of {', '.join(self.runs)}.")


def _configs(given: object, folder: Path) -> list[str]:
    """A file beside the study's comes before a preset, or a file in the current folder."""
    names = map(str, given if isinstance(given, list) else [given])
    return [str(folder / name) if (folder / name).is_file() else name for name in names]


def _variants(file: _File, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each written variant under each combination of the sweep's values."""
    sweep = dict(flatten(file.sweep))
    if not (file.variants or sweep):
        raise UserError(f"{name} has neither [variants] nor [sweep]. See docs/studies.md.")
    for key, values in sweep.items():
        if not (isinstance(values, list) and values) or key == "train.seed":
            raise UserError(f"{name}: sweep a setting over a list, and seeds with `seeds`: {key}.")
    for variant, table in (file.variants or {"": {}}).items():
        for values in product(*sweep.values()):
            chosen = dict(zip(sweep, values, strict=True))
            labels = [variant] if variant else []
            labels += map(_label, sweep, values, strict=True)
            yield "+".join(labels), dict(flatten(table)) | chosen


def _label(setting: str, value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    last_part = re.sub(r"[^\w.-]+", "_", text.rstrip("/").rpartition("/")[2])
    return f"{setting.rpartition('.')[2]}={last_part}"
