"""The `storyqa` command. Each subcommand imports its work when it runs, so `--help` is instant."""

import atexit
import os
import signal
import sys
from contextlib import suppress
from typing import Any

import click

from storyqa.features.faults import UserError
from storyqa.model import UnsuitableError
from storyqa.pipeline.cli import answering, data, housekeeping, studies, training
from storyqa.pipeline.runtime.process import tune_process


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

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


for command in (
    data.sample,
    data.audit,
    data.inspect,
    data.features,
    data.status,
    training.train,
    training.evaluate,
    studies.ablate,
    studies.compare,
    studies.report,
    answering.ask,
    answering.save,
    answering.export,
    housekeeping.runs,
    housekeeping.sets,
):
    storyqa.add_command(command)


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
