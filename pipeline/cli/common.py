"""The options that the commands share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec

from storyqa.pipeline.config import Settings
from storyqa.pipeline.evaluation.finder import RunFinder
from storyqa.pipeline.layers import layered
from storyqa.pipeline.models.builder import require_known_kind
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.store.workdir import WorkFolder

PATH = click.Path(path_type=Path)

data_option = click.option("--data", type=PATH, help="The dataset's folder. Default: the last one.")
run_option = click.option("--run", default="default", show_default=True, help="The run's name.")


@dataclass
class Common:
    work: WorkFolder
    configs: tuple[str, ...]
    sets: tuple[str, ...]
    as_json: bool

    def settings(self) -> Settings:
        """What `features` recorded, under what the command line gives."""
        settings = layered(self.work.manifest().settings, self.configs, self.sets)
        require_known_kind(settings)
        return settings

    def plan(self, data: Path | None) -> Plan:
        return Plan(self.work, self.settings(), DataSource(self.work, data))

    def finder(self) -> RunFinder:
        return RunFinder(self.work, self.configs, self.sets)

    def show(self, summary: object, text: str) -> None:
        click.echo(msgspec.json.encode(summary).decode() if self.as_json else text)


def command(function: Callable[..., None]) -> click.Command:
    """It takes the common options, as its first argument."""

    @click.command()
    @click.option(
        "--work",
        type=PATH,
        default="work",
        show_default=True,
        help="The folder for shards and runs.",
    )
    @click.option(
        "--config", multiple=True, metavar="PRESET_OR_FILE", help="Repeatable; later wins."
    )
    @click.option("--set", "sets", multiple=True, metavar="SECTION.KEY=VALUE", help="Repeatable.")
    @click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
    @wraps(function)
    def with_common(
        work: Path, config: tuple[str, ...], sets: tuple[str, ...], as_json: bool, **others: Any
    ) -> None:
        function(Common(WorkFolder(work.expanduser()), config, sets, as_json), **others)

    return with_common
