"""`storyqa ablate`: trains and scores every variant of a study under every seed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from storyqa.features.faults import UserError
from storyqa.pipeline.config import Count, Settings, flatten, layered, read_toml
from storyqa.pipeline.evaluate import Evaluation
from storyqa.pipeline.progress import say
from storyqa.pipeline.team import Team
from storyqa.pipeline.training.train import train
from storyqa.pipeline.workdir import WorkFolder


class _Plan(Struct, forbid_unknown_fields=True):
    variants: Annotated[dict[str, dict[str, Any]], Meta(min_length=1)]
    seeds: Annotated[tuple[Count, ...], Meta(min_length=1)] = (0,)
    reference: str = ""
    settings: dict[str, Any] = {}


class Study:
    """Every run's settings are checked before the first one trains."""

    def __init__(
        self,
        name: str,
        work: WorkFolder,
        base: Settings,
        sets: Sequence[str] = (),
        seeds: Sequence[int] = (),
    ) -> None:
        try:
            plan = msgspec.convert(read_toml(name, "study/plans"), _Plan)
        except msgspec.ValidationError as error:
            raise UserError(f"{name} is not a study: {error}. See docs/studies.md.") from None
        self._work, self.reference = work, plan.reference or next(iter(plan.variants))
        if self.reference not in plan.variants:
            raise UserError(f"{name}: the reference must be one of {', '.join(plan.variants)}.")
        base = base.updated(dict(flatten(plan.settings)), name)
        self.runs: dict[str, dict[str, Settings]] = {}  # by variant, then by run
        for variant, table in plan.variants.items():
            configs = table.pop("config", [])
            configs = configs if isinstance(configs, list) else [configs]
            beside = [Path(name).parent / str(config) for config in configs]
            configs = [str(b if b.is_file() else c) for b, c in zip(beside, configs, strict=True)]
            # SET can shorten a preset's schedule, but cannot undo what the variant is about.
            settings = layered(base, configs, sets).updated(
                dict(flatten(table)), f"{name}, {variant}"
            )
            self.runs[variant] = {
                work.run(f"{Path(name).stem}.{variant}.seed{seed}").name: settings.updated(
                    {"train.seed": seed}
                )
                for seed in seeds or plan.seeds
            }

    def carry_out(self, split: str, team: Team, restart: bool = False) -> None:
        """Finished runs are skipped, and an interrupted one resumes."""
        runs = {name: settings for own in self.runs.values() for name, settings in own.items()}
        for number, (name, settings) in enumerate(runs.items(), 1):
            if team.leads:
                say(f"Run {number} of {len(runs)}: {name}")
            train(self._work, settings, team, name, restart)
            team.gather(None)  # until the leader has written the checkpoint
            evaluation = Evaluation(self._work, name, split, settings.runtime, team)
            if not team.gather(evaluation.is_done())[0]:
                evaluation.evaluate()
