"""A study's file as runs, each with its settings. See docs/studies.md."""

import re
from collections.abc import Iterator, Mapping, Sequence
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
            configs = table.pop("config", [])
            configs = configs if isinstance(configs, list) else [configs]
            beside = [Path(name).parent / str(config) for config in configs]
            configs = [str(b if b.is_file() else c) for b, c in zip(beside, configs, strict=True)]
            # SET can shorten a preset's schedule, but cannot undo what the variant is about.
            settings = named_by_the_user(layered(base, configs, sets), table, f"{name}, {variant}")
            if variant in self.runs:
                raise UserError(f"{name}: two values of the sweep would both be called {variant}.")
            self.runs[variant] = {
                work.run(f"{Path(name).stem}.{variant}.seed{seed}").name: settings.updated(
                    {"train.seed": seed}
                )
                for seed in seeds or file.seeds
            }
        self.reference = file.reference or next(iter(self.runs))
        if self.reference not in self.runs:
            raise UserError(f"{name}: the reference must be one of {', '.join(self.runs)}.")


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
            chosen: Mapping[str, Any] = dict(zip(sweep, values, strict=True))
            labels = [f"{key.rpartition('.')[2]}={_label(value)}" for key, value in chosen.items()]
            yield "+".join(filter(None, [variant, *labels])), {**dict(flatten(table)), **chosen}


def _label(value: object) -> str:
    last_part = str(value).rstrip("/").rpartition("/")[2]
    return re.sub(r"[^\w.-]+", "_", last_part.lower() if isinstance(value, bool) else last_part)
