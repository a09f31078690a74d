"""Vectors that were made elsewhere, in place of the boxes stage. See docs/extending.md."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from storyqa.features.faults import Fault, FaultError, UserError, raise_together
from storyqa.features.files import fingerprint
from storyqa.features.media.footage import WHOLE_FRAME, walk
from storyqa.features.media.frames import is_video
from storyqa.features.media.vectors import is_vector_file, read_vectors, times_path
from storyqa.features.pictures import picture_record
from storyqa.features.records import Frame, Question, Shot, tidy
from storyqa.features.shards import Record, Shard, write_shard
from storyqa.features.tokens import question_key
from storyqa.model.example import Example
from storyqa.pipeline.config import Settings
from storyqa.pipeline.stages.clips import with_video
from storyqa.pipeline.stages.index import Coverage, Summary
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.source import Inputs
from storyqa.pipeline.stages.stage import Stage


class Imported(Stage):
    name, gives = "imported", "video"

    def is_used(self, settings: Settings, summary: Summary) -> bool:
        return settings.streams.video and bool(settings.encoders.imported)

    def covers(self, coverage: Coverage) -> int:
        return coverage.questions

    def made_with(self, plan: Plan) -> Inputs:
        return {"the folder of vectors": fingerprint(plan.settings.encoders.imported)}

    def describe(self, plan: Plan) -> str:
        return plan.settings.encoders.imported

    def inputs(self, plan: Plan, group: str) -> Inputs:
        inputs = {"questions": plan.summary.groups[group].questions}
        if Path(plan.settings.encoders.imported).is_dir():
            found = [_files(plan).get(_stem(q.clip), []) for q in plan.index.questions(group)]
            inputs["frames"] = fingerprint([_digest(plan, path) for own in found for path in own])
        return inputs

    def build(self, plan: Plan, wanted: Mapping[str, Inputs]) -> int:
        if not Path(folder := plan.settings.encoders.imported).is_dir():
            raise UserError(f"There is no folder {folder}. Correct encoders.imported.")
        faults: list[Fault] = []
        widths: dict[int, str] = {}  # that of the first clip, which all others must have
        target = plan.feature_set(self)
        for group in sorted(set(target.shard_names()) - set(wanted))[:1]:
            with Shard(target.shard(group)) as shard:
                first = next(iter(shard))
                widths[shard.rows(first).shape[1]] = first.removeprefix("clip/")
        for group, inputs in wanted.items():
            records: dict[str, Record] = {}
            for question in plan.index.questions(group):
                key = f"clip/{question.clip}"
                records[question_key(question.split, question.id)] = Record(key)
                try:
                    records[key] = records.get(key) or _record(plan, question.clip, widths)
                except FaultError as error:
                    faults.append(error.fault)
            if not faults:
                write_shard(target.shard(group), inputs, records)
        raise_together(faults)
        return len(wanted)

    def keys(self, shard: Shard, questions: Sequence[str], shots: Sequence[str]) -> list[str]:
        return sorted({shard.notes(question, str) for question in questions})

    def read(self, example: Example, question: Question, shard: Shard) -> Example:
        return with_video(example, question, shard, [f"clip/{question.clip}"])


def _record(plan: Plan, clip: str, widths: dict[int, str]) -> Record:
    paths, folder = _files(plan).get(_stem(clip), []), plan.settings.encoders.imported
    exact = [path for path in paths if path.is_relative_to(Path(folder, clip).parent)]
    if len(paths := exact or paths) != 1:
        problem = f"there {'are several files' if paths else 'is no file'} of vectors for it"
        raise FaultError(folder, clip, problem, f"Keep one, named {_stem(clip)}.npz or .npy")
    vectors, times = read_vectors(paths[0])
    if widths and vectors.shape[1] not in widths:
        ((width, other),) = widths.items()
        problem = f"its vectors are {vectors.shape[1]} wide, and those of {other} {width}"
        raise FaultError(paths[0].name, "", problem, "Make them all with one encoder")
    widths.setdefault(vectors.shape[1], clip)
    frames = tuple(Frame(clip, time, WHOLE_FRAME) for time in times.tolist())
    return picture_record(Shot(clip, clip, frames), _digest(plan, paths[0]), vectors)


@lru_cache(maxsize=1)
def _files(plan: Plan) -> dict[str, list[Path]]:
    """By the name of their video."""
    folder, found = Path(plan.settings.encoders.imported), defaultdict(list)
    for name in filter(is_vector_file, walk(folder)):
        found[_stem(name)].append(folder / name)
    return found


def _stem(name: str) -> str:
    """ "film" for film.mp4, film.npz and film.mp4.npz."""
    while is_vector_file(name) or is_video(name):
        name = name.rpartition(".")[0]
    return tidy(PurePosixPath(name).name).casefold()


def _digest(plan: Plan, path: Path) -> str:
    return fingerprint(plan.source.stamps.digests([path, times_path(path)]))


STAGE = Imported()
