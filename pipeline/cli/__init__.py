"""The `storyqa` command. A subcommand is imported only to be run, so `--help` is instant."""

import atexit
import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from storyqa.features.faults import UserError
from storyqa.model import UnsuitableError
from storyqa.pipeline.runtime.process import tune_process

COMMANDS = {  # in the order of use, each with its module
    "sample": ("checks", "Write a small generated drama."),
    "audit": ("checks", "Check a dataset."),
    "inspect": ("checks", "Show questions as a model will get them."),
    "features": ("work", "Bring the shards up to date."),
    "status": ("work", "Say what is stale and why."),
    "train": ("training", "Train a run, or resume it."),
    "eval": ("training", "Score a run or an export."),
    "ablate": ("training", "Run a study."),
    "compare": ("training", "Tabulate runs."),
    "report": ("training", "Write a run's report."),
    "ask": ("answering", "Answer a question on a video, or a table of questions."),
    "save": ("answering", "Write transcripts and detections, to be corrected."),
    "export": ("answering", "Write a run as a folder that answers elsewhere."),
    "runs": ("work", "List or remove runs."),
    "sets": ("work", "List or remove feature sets."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> Any:
        if name not in COMMANDS:
            return None
        members = vars(import_module(f"{__name__}.{COMMANDS[name][0]}")).values()
        return next(one for one in members if isinstance(one, click.Command) and one.name == name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (UserError, UnsuitableError) as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(
                f"{place}{error.strerror or error}. Mend that, and run the command again: "
                "finished work is kept."
            ) from error
        except RuntimeError as error:
            # PyTorch raises this from a signal handler, and so from wherever the trainer is.
            if not str(error).startswith("DataLoader worker"):
                raise
            raise click.ClickException(
                f"{str(error).splitlines()[0].strip()} If memory ran out, lower "
                "runtime.loader_workers. Run the command again to go on from the last checkpoint."
            ) from error
        except KeyboardInterrupt:
            click.echo("\nStopped. Run the same command to go on from here.", err=True)
            sys.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="storyqa")
def storyqa() -> None:
    """Answer multiple-choice questions about the story in a video."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinds as Ctrl-C does
    tune_process()
    status = 1

    @atexit.register  # before torch's own handlers, and so it runs after them
    def leave() -> None:
        """Python would take a second to free torch's objects one by one."""
        with suppress(OSError):
            sys.stderr.flush()
            sys.stdout.flush()
        os._exit(status)

    try:
        storyqa(prog_name="storyqa")
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
        raise
