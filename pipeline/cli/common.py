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

data_option = click.option(
    "--data", type=click.Path(path_type=Path), help="The dataset's folder. Default: the last one."
)
by_option = click.option("--by", default="", metavar="COLUMN", help="Group by it, not by level.")
run_option = click.option("--run", default="default", show_default=True, help="The run's name.")


def split_option(default: str | None) -> Callable[[Any], Any]:
    choices = click.Choice(["train", "val", "test"])
    return click.option("--split", type=choices, default=default, show_default=True)


@dataclass
class Common:
    work_path: Path
    configs: tuple[str, ...]
    sets: tuple[str, ...]
    as_json: bool

    @property
    def work(self) -> WorkFolder:

        return WorkFolder(self.work_path)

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


def common_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds them, and passes them as the command's first argument."""

    @click.option(
        "--work",
        type=click.Path(path_type=Path),
        default="work",
        show_default=True,
        help="The folder for shards and runs.",
    )
    @click.option(
        "--config", multiple=True, metavar="PRESET_OR_FILE", help="Repeatable; later wins."
    )
    @click.option("--set", "sets", multiple=True, metavar="SECTION.KEY=VALUE", help="Repeatable.")
    @click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
    @wraps(command)
    def with_common(
        work: Path, config: tuple[str, ...], sets: tuple[str, ...], as_json: bool, **others: Any
    ) -> None:
        command(Common(work.expanduser(), config, sets, as_json), **others)

    return with_common
