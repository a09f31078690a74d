"""One question on one video, through the same stages, shards and scoring as a dataset.

from storyqa.pipeline.ask import Answerer
answerer = Answerer("work/runs/default")
answer = answerer.ask("film.mp4", "Who left first?", ["Ann", "Bo"], subtitles="film.srt")
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from storyqa.features.datasets.videos import Library, checked_span
from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import fingerprint
from storyqa.features.frames import VIDEO_SUFFIXES, is_video
from storyqa.features.records import Dataset, Question, Rect, checked
from storyqa.features.shards import DamagedShardError, Shard, shard_name
from storyqa.model.scorer import Weighed
from storyqa.pipeline import hardware
from storyqa.pipeline.checkpoint import read_checkpoint
from storyqa.pipeline.config import RuntimeSettings, Settings
from storyqa.pipeline.examples import Split
from storyqa.pipeline.export import EXPORTED_ENCODERS
from storyqa.pipeline.models import load_model, require_same_encoders
from storyqa.pipeline.runs import Run
from storyqa.pipeline.scoring import score_questions
from storyqa.pipeline.stages.index import Summary, indexed_text
from storyqa.pipeline.stages.sources import Inputs, Sources
from storyqa.pipeline.stages.update import update_from
from storyqa.pipeline.team import Team
from storyqa.pipeline.workdir import WorkFolder

Pathlike = str | os.PathLike[str]


class Moment(Struct):
    stream: str
    start: float
    end: float
    attention: float  # its share of its stream's attention; not the effect of removing it
    text: str
    character: str
    rect: Rect | None


class Answer(Struct):
    options: list[str]
    probabilities: list[float]
    prediction: int
    moments: list[Moment]
    notes: list[str]
    crops_encoded: int

    def __str__(self) -> str:
        lines = [
            f"{'>' if number == self.prediction else ' '} {probability:6.1%}  {option}"
            for number, (option, probability) in enumerate(
                zip(self.options, self.probabilities, strict=True)
            )
        ]
        if self.moments:
            lines.append("\nMost attention, as a share of each stream's:")
        for moment in self.moments:
            place = f" at {tuple(map(round, moment.rect))}" if moment.rect else ""
            shown = moment.text or f"{moment.character or 'the whole frame'}{place}"
            clock = f"{int(moment.start // 60)}:{moment.start % 60:04.1f}"
            lines.append(f"  {moment.attention:4.0%}  {clock:>7}  {moment.stream:9}  {shown}")
        return "\n".join([*lines, *self.notes])


class _Request(NamedTuple):
    video: Path
    question: str
    options: tuple[str, ...]
    subtitles: Path | None
    boxes: Path | None
    start: float | None
    end: float | None


class Answerer:
    """Loads a run's folder, or an exported one, once. Each video's features are kept in `cache`."""

    def __init__(
        self, run: Pathlike, cache: Pathlike | None = None, runtime: RuntimeSettings | None = None
    ) -> None:
        self._run = Run(Path(run).absolute())
        self._blueprint = read_checkpoint(self._run.best).blueprint
        own = {"encoders.text": str(self._run.tokenizer)} | {
            f"encoders.{kind}": str(path)
            for kind, name in EXPORTED_ENCODERS.items()
            for path in self._run.path.glob(f"{name}*")
        }
        self._settings = replace(self._blueprint.settings, runtime=runtime or RuntimeSettings())
        self._settings = self._settings.updated(own)
        self._team = Team(hardware.devices(self._settings.runtime)[0])
        self._model = load_model(self._run.best, self._blueprint).to(self._team.device)
        usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "storyqa")
        self._cache = Path(cache or usual)

    def ask(
        self,
        video: Pathlike,
        question: str,
        options: Sequence[str],
        *,
        subtitles: Pathlike | None = None,
        boxes: Pathlike | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Answer:
        """Subtitles beside the video are used unless others are named. Times are in seconds."""
        if isinstance(options, str):
            raise UserError("Give the options as a list of strings.")
        if not is_video(os.fspath(video)):
            raise UserError(f"{video} must be one of {', '.join(VIDEO_SUFFIXES)}. Convert it.")
        request = _Request(
            _existing(video),
            question,
            tuple(options),
            _existing(subtitles) if subtitles else None,
            _existing(boxes) if boxes else None,
            start,
            end,
        )
        settings = self._settings
        key = fingerprint(str(request.video), self._blueprint.encoders.get("image"), settings.data)
        work = WorkFolder(self._cache / key)
        with work.writing_shards():
            sources = _Clip(work, settings, request)
            if settings.streams.video:
                sources.location("image")
            require_same_encoders(self._blueprint, sources.encoder_digests(), self._run.best)
            outcome = update_from(sources, (), settings.recorded(), report=lambda _: None)
            split = Split(work, "test", settings)
            scored = score_questions(
                self._model, split, settings, self._team, "Asking", explain=True
            )
            example = split[0].example
        notes = [
            f"Note: the run was trained with {stream}, and this clip has {lack}."
            for stream, lack, pieces in zip(
                ("subtitles", "meta", "video"),
                ("none (--subtitles)", "no behaviours or emotions (--boxes)", "nobody in view"),
                example.streams,
                strict=True,
            )
            if getattr(settings.streams, stream) and not pieces
        ]
        (prediction,), (evidence,) = scored
        return Answer(
            list(options),
            prediction.probabilities,
            prediction.prediction,
            list(map(_moment, evidence)),
            notes,
            outcome.crops_encoded,
        )


class _Clip(Sources):
    """A dataset of one question."""

    def __init__(self, work: WorkFolder, settings: Settings, request: _Request) -> None:
        super().__init__(work, settings, request.video.parent)
        self.format = "videos"
        self._dataset = dataset = Dataset()
        name = request.video.name
        library = Library(
            self.root, (path.name for path in self.root.iterdir()), settings.data, dataset
        )
        if request.subtitles:
            library.use_subtitles(name, request.subtitles)
        if request.boxes:
            library.use_boxes(request.boxes, only=name)
        scene, seconds = library.scene(name)
        raise_together(dataset.faults)
        span = checked_span(request.start, request.end, seconds, name, "")
        shots = scene.during(span)
        question = Question(
            0, "test", request.question, request.options, None, 1, name, name, shots, span
        )
        dataset.questions.append(checked(question, name, "the question"))
        kept = {*shots, *self._shots_of_earlier_questions(name)}
        dataset.shots = {key: shot for key, shot in dataset.shots.items() if key in kept}

    def read(self) -> Dataset:
        return self._dataset

    def index_inputs(self) -> Inputs:
        return {"the question": fingerprint(self._dataset)}

    def require_streams(self, summary: Summary) -> None:
        """One clip may well lack a stream, and the answer says so."""

    def _shots_of_earlier_questions(self, scene: str) -> list[str]:
        with suppress(FileNotFoundError, DamagedShardError), Shard(self.work.index) as index:
            return [shot.id for shot in indexed_text(index, shard_name(scene))]
        return []


def _existing(name: Pathlike) -> Path:
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"There is no file {name}.")
    return path


def _moment(weighed: Weighed) -> Moment:
    stream, piece, weight = weighed
    rect = piece.origin.rect if piece.origin else None
    return Moment(stream, piece.start, piece.end, weight, piece.text, piece.character, rect)
