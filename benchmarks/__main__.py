"""`python -m benchmarks [PART]...`"""

import tempfile
from pathlib import Path

import click

from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import layered
from storyqa.pipeline.runtime.process import tune_process

# `commands` comes first, while this process is still small: its children start at its size.
_PARTS = "commands features train eval operations precision video answering accuracy".split()


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--set", "sets", multiple=True, help="Such as train.batch_size=32, for both sides.")
@click.option("--seed", default=0, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option(
    "--scale",
    "scales",
    type=float,
    multiple=True,
    default=(0.01, 1),
    show_default=True,
    help="The sizes for `commands`, as multiples of DramaQA's.",
)
@click.option(
    "--video",
    type=click.Path(exists=True, path_type=Path),
    help="Your own, for `video` and `precision`.",
)
@click.option(
    "--data",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Your datasets, for `accuracy`. `answering` takes the first.",
)
@click.option("--work", type=Path, help="A folder that keeps the features of `accuracy`.")
@click.option("--train", "trains", is_flag=True, help="`accuracy` also trains where it can.")
@click.option("--videos", default=20, show_default=True, help="How many of them; 0 is all.")
def main(
    parts: tuple[str, ...],
    sets: tuple[str, ...],
    seed: int,
    rounds: int,
    scales: tuple[float, ...],
    video: Path | None,
    data: tuple[Path, ...],
    work: Path | None,
    trains: bool,
    videos: int,
) -> None:
    """Time the named parts, or all of them. Leave the machine otherwise idle."""
    settings = layered(Settings(), [], sets)
    lacking = {"precision": "" if video else "--video"}
    lacking |= dict.fromkeys(["answering", "accuracy"], "" if data else "--data")
    with tempfile.TemporaryDirectory(prefix="storyqa-bench-") as name:
        folder = Path(name)
        for part in (part for part in _PARTS if part in parts or not parts):
            if option := lacking.get(part):
                click.echo(f"The part `{part}` is left out, since it needs {option}.\n")
                continue
            if part == "commands":
                from benchmarks.commands import commands

                for scale in scales:
                    click.echo(f"{commands(folder, scale, seed, sets)}\n")
                continue
            if part in ("video", "answering", "accuracy"):
                tune_process()  # as the command does; a contest does so for each side
            from benchmarks import accuracy, answering, footage, operations, precision, ratios

            if part == "features":
                table = ratios.features(folder, settings, seed, rounds)
            elif part == "operations":
                table = operations.operations(folder, settings, seed)
            elif part == "video":
                table = footage.footage(folder, settings, seed, video)
            elif part == "precision" and video:
                table = precision.precision(settings, video)
            elif part == "answering":
                table = answering.answering(folder, settings, data[0], videos)
            elif part == "accuracy":
                table = accuracy.accuracy(work or folder, data, sets, trains)
            else:
                table = ratios.model(folder, settings, seed, rounds, training=part == "train")
            click.echo(f"{table}\n")


if __name__ == "__main__":
    main()
