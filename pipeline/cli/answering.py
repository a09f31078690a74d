"""The commands that put a model to use."""

from pathlib import Path

import click

from storyqa.pipeline.ask import Answerer
from storyqa.pipeline.asking.saving import save_annotations
from storyqa.pipeline.asking.table import AnsweredTable, checked_output, partial_output
from storyqa.pipeline.cli.common import PATH, Common, command, run_option
from storyqa.pipeline.stages.update import require_fresh
from storyqa.pipeline.store.export import export_run
from storyqa.pipeline.store.runs import Run

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_cast_option = click.option(
    "--cast", type=PATH, help="Default: the folder `cast` beside the video."
)
_cache_option = click.option("--cache", type=PATH, help="Default: ~/.cache/storyqa.")


@command
@click.argument("video", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--question", help="One question, with its options.")
@click.option("--option", "options", multiple=True, help="Give two or more.")
@click.option("--start", metavar="TIME", help="Such as 75.5 or 1:15.5.")
@click.option("--end", metavar="TIME")
@click.option("--questions", "table", type=_FILE, help="A table of them. VIDEO may be a folder.")
@click.option("--output", type=PATH, help="A .csv, .xlsx or .jsonl file for the table's answers.")
@click.option("--report", type=PATH, help="An HTML file for the answers and their evidence.")
@click.option("--subtitles", type=_FILE, help="SRT or WebVTT. Default: those beside the video.")
@click.option("--boxes", type=_FILE, help="A table of boxes, in place of the detector.")
@_cast_option
@click.option(
    "--run", help="A run's name, or a folder. Default: `default`, or else the thorough model."
)
@_cache_option
def ask(
    common: Common,
    video: Path | None,
    question: str | None,
    options: tuple[str, ...],
    start: str | None,
    end: str | None,
    table: Path | None,
    output: Path | None,
    run: str | None,
    cache: Path | None,
    **files: Path | None,
) -> None:
    """Answer a question on a video, or a table of questions.

    \b
    Examples:
      storyqa ask film.mp4 --question "Where is the key?" --option "in a box" --option "on a hook"
      storyqa ask films --questions questions.xlsx --output answers.xlsx --report answers.html
    """
    if table is None:
        if video is None or question is None or not options or output:
            raise click.UsageError(
                "Give VIDEO, --question and each --option. Or give --questions, and any --output."
            )
        answerer = _answerer(common, run, cache)
        answer = answerer.ask(video, question, options, start=start, end=end, **files)
        common.show(answer, str(answer))
        return
    if question or options or start or end:
        raise click.UsageError("With --questions, the table gives the options and the times.")
    output = output and checked_output(output)
    if output and (report := files["report"]) and report.expanduser().resolve() == output.resolve():
        raise click.UsageError("Give --output and --report different files.")

    def show(answered: AnsweredTable, path: Path | None) -> None:
        if path:
            answered.write(path)
        summary = {"rows": answered.rows, "answers": answered.answers, "scores": answered.scores}
        common.show(summary, f"Answers: {path}" if path else str(answered))
        if answered.scores and not common.as_json:
            click.echo(answered.accuracy(), err=not path)  # printed CSV stays a table

    def keep(answered: AnsweredTable) -> None:
        done = sum(answer is not None for answer in answered.answers)
        click.echo(f"Keeping the answers to {done:,} of {len(answered.answers):,} rows.", err=True)
        show(answered, output and partial_output(output))

    show(_answerer(common, run, cache).ask_table(table, video, keep=keep, **files), output)


@command
@click.argument("folder", type=PATH)
@click.option("--video", type=_FILE, help="Of this video, and not of the work folder's dataset.")
@_cast_option
@_cache_option
def save(
    common: Common, folder: Path, video: Path | None, cast: Path | None, cache: Path | None
) -> None:
    """Write transcripts as .srt and detections as boxes.csv, to be corrected.

    \b
    Examples:
      storyqa save drafts --video film.mp4
      storyqa save drafts --work work
    """
    if video:
        files = _answerer(common, None, cache).save(video, folder, cast=cast)
    else:
        require_fresh(plan := common.plan(None).switch_off_absent_streams())
        files = save_annotations(plan, folder)
    lines = [*map(str, files), "Correct them, and put them beside the videos."]
    if not video:
        lines.append("They cover the times that the questions are about.")
    common.show({"saved": list(map(str, files))}, "\n".join(lines))


def _answerer(common: Common, run: str | None, cache: Path | None) -> Answerer:
    folder = Run.named(common.work, run).path if run else None
    return Answerer(folder, cache, work=common.work.path, configs=common.configs, sets=common.sets)


@command
@click.argument("folder", type=PATH)
@run_option
def export(common: Common, folder: Path, run: str) -> None:
    """Write a run as a folder that answers elsewhere.

    \b
    Example:
      storyqa export my-model --run longer
    """
    held = export_run(Run.named(common.work, run), folder)
    lines = [f"Exported. Use it with: storyqa ask --run {folder} ..."]
    lines += [f"It holds {part}. Share it only if the dataset's terms allow that." for part in held]
    common.show({"export": str(folder), "holds": held}, "\n".join(lines))
