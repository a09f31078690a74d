"""`storyqa train`: starts a run, resumes it, or refuses to pass another off as it."""

from contextlib import ExitStack
from pathlib import Path

import torch

from storyqa.features.encoders.hub import WEIGHTS, find_offline
from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.pipeline.checkpoint import Progress, read_checkpoint
from storyqa.pipeline.config import Settings
from storyqa.pipeline.examples import Split
from storyqa.pipeline.models import load_model, new_model
from storyqa.pipeline.progress import counted, say
from storyqa.pipeline.runs import Run, RunRecord, checkpoint_path
from storyqa.pipeline.stages.sources import Sources
from storyqa.pipeline.stages.staleness import require_fresh
from storyqa.pipeline.team import Team
from storyqa.pipeline.training.loop import Loop
from storyqa.pipeline.workdir import WorkFolder


def train(
    work: WorkFolder, settings: Settings, team: Team, name: str = "default", restart: bool = False
) -> Progress:
    run, sources = Run(work.run(name)), Sources(work, settings)
    with ExitStack() as stack:
        if team.leads:
            stack.enter_context(work.writing_run(name))
        is_new = team.gather(restart or not run.has_checkpoint)[0]
        starts_over = is_new or not run.last.exists()
        if starts_over:
            tokenizer = sources.location("text")
        require_fresh(sources)
        training, validation = Split(work, "train", settings), Split(work, "val", settings)
        if not training:
            raise UserError("There are no training questions. Check the dataset and subset.levels.")
        encoders = sources.encoder_digests()
        inputs = {
            "the training data": training.fingerprint(),
            "the validation data": validation.fingerprint(),
            **{f"the {kind} encoder": digest for kind, digest in encoders.items()},
        }
        if not is_new:
            run.require_same(RunRecord(settings, inputs | _starting_points(sources)))

        if starts_over:
            torch.manual_seed(settings.train.seed)
            (model, blueprint), progress = new_model(settings, encoders, training), Progress()
            record = RunRecord(settings.recorded(), inputs | _starting_points(sources))
            team.gather(None)  # no process may still be reading the folder
            if team.leads:
                run.begin(record, tokenizer)
                say(f"Training {run.path} on {counted(len(training), 'question')} ({team.device}).")
        else:
            checkpoint = read_checkpoint(run.last)
            blueprint, progress = checkpoint.blueprint, checkpoint.progress
            if team.leads:
                state = "is finished" if progress.finished else f"resumes at step {progress.step}"
                say(f"{run.path} {state}.")
            if progress.finished:
                return progress
            model = load_model(run.last, blueprint)
        del sources  # its stamps grow with the dataset
        return Loop(run, model, blueprint, progress, settings, team, training, validation).fit()


def _starting_points(sources: Sources) -> dict[str, str]:
    """Fingerprints of the files that a run starts from, where this machine has them."""
    settings, files = sources.settings, {}
    if text := find_offline(settings.encoders.text, WEIGHTS):
        files["the text encoder's weights"] = WEIGHTS.files(text)
    if settings.model.word_vectors:
        files["the word vectors"] = [Path(settings.model.word_vectors)]
    if settings.train.start_from:
        files["the starting checkpoint"] = [checkpoint_path(Path(settings.train.start_from))]
    return {
        name: fingerprint([sources.stamps.get(str(path), path) for path in paths])
        for name, paths in files.items()
        if all(path.is_file() for path in paths)
    }
