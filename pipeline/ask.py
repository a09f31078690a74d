"""Questions on any video, through the same stages, shards and scoring as a dataset.

from storyqa.pipeline.ask import Answerer
answer = Answerer().ask("film.mp4", "Who left first?", ["Ann", "Bo"], subtitles="film.srt")

torch is imported only once the input has been checked.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from storyqa.features.encoders.hub import announce_downloads
from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import Stamps, fingerprint, private_folder, user_cache
from storyqa.features.media.tables import Row
from storyqa.model.settings import StreamSettings
from storyqa.pipeline.asking.answer import Answer, Moment, notes_on_limits, notes_on_streams
from storyqa.pipeline.asking.clip import Clip, Companions, Pathlike, Query, existing_file
from storyqa.pipeline.asking.saving import SAVED_STAGES, save_annotations
from storyqa.pipeline.asking.table import AnsweredTable, QuestionTable, length_faults, writable
from storyqa.pipeline.config import RuntimeSettings, Settings, SubsetSettings
from storyqa.pipeline.layers import layered, scoring_settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.report.cards import Cards, with_a_still
from storyqa.pipeline.report.page import checked_page, write_answers
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.stages.table.tokens import TokenizerSpec
from storyqa.pipeline.stages.update import update
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder

if TYPE_CHECKING:
    import torch

    from storyqa.model.scorer import Scorer

Time = float | str | None  # seconds, or text such as "1:15.5"


class Answerer:
    """Loads a run's folder, or an exported one, once. Each video's features are kept in `cache`.

    Without `run`, it takes the `default` run in `work` if there is one, and else the ready model.
    `configs` and `sets` are as CONFIG and SET.
    """

    def __init__(
        self,
        run: Pathlike | None = None,
        cache: Pathlike | None = None,
        runtime: RuntimeSettings | None = None,
        *,
        work: Pathlike = "work",
        configs: Sequence[str] = (),
        sets: Sequence[str] = (),
    ) -> None:
        folder = Run(Path(run).expanduser() if run else WorkFolder(Path(work)).run("default"))
        is_trained = run or (folder.has_checkpoint and not folder.is_untrained)
        self._checkpoint = checkpoint = folder.best_checkpoint() if is_trained else None
        if checkpoint:
            settings = scoring_settings(folder.settings(checkpoint), folder.path, configs, sets)
            settings = settings.updated({"encoders.text": str(folder.tokenizer)})
        elif folder.is_untrained:  # its streams were those of its dataset, and not of this video
            own = replace(folder.record().settings, streams=StreamSettings())
            settings = layered(own, configs, sets)
        else:
            settings = layered(Settings(), ["ready", *configs], sets)
        self._settings = replace(
            settings, runtime=runtime or settings.runtime, subset=SubsetSettings()
        )
        self._require_able()
        self.model_name = (
            str(folder.path) if checkpoint else f"the untrained {settings.model.kind} model"
        )
        self._pinned = checkpoint.config.encoders if checkpoint else {}
        self._models: dict[StreamSettings, Scorer] = {}
        self._cache = private_folder(Path(cache or user_cache()).expanduser() / "films")
        self._stamps = Stamps(self._cache / "stamps.msgpack")  # so that weights are hashed once

    def ask(
        self,
        video: Pathlike,
        question: str,
        options: Sequence[str],
        *,
        subtitles: Pathlike | None = None,
        boxes: Pathlike | None = None,
        cast: Pathlike | None = None,
        start: Time = None,
        end: Time = None,
        report: Pathlike | None = None,
    ) -> Answer:
        """Subtitles and a `cast` folder beside the video are used unless others are named."""
        if isinstance(options, str):
            raise UserError("Give the options as a list of strings.")
        path = existing_file(video)
        times = {k: str(time) for k, time in (("start", start), ("end", end)) if time is not None}
        query = Query(question, tuple(options), Row(path.name, "the question", times))
        [answer] = self._answer({path: [query]}, Companions(subtitles, boxes, cast), report)
        return answer

    def ask_table(
        self,
        table: Pathlike,
        videos: Pathlike | None = None,
        *,
        subtitles: Pathlike | None = None,
        boxes: Pathlike | None = None,
        cast: Pathlike | None = None,
        report: Pathlike | None = None,
        keep: Callable[[AnsweredTable], None] | None = None,
    ) -> AnsweredTable:
        """`videos` is one video or a folder. By default it is the folder that holds the table.

        If Ctrl-C or an error stops the work, `keep` is first given the answers that are done.
        """
        place = Path(videos).expanduser().absolute() if videos else None
        if place and not place.exists():
            raise UserError(f"There is no file or folder {videos}.")
        given = QuestionTable(existing_file(table), place, self._settings.data)
        if subtitles and len(given.queries) > 1:
            raise UserError(
                "One subtitle file cannot serve several videos. Put each beside its own."
            )
        answers: list[Answer] = []
        try:
            for answer in self._answer(given.queries, Companions(subtitles, boxes, cast), report):
                answers.append(answer)
        except BaseException:
            if keep and answers:
                keep(AnsweredTable(given, answers))
            raise
        return AnsweredTable(given, answers)

    def save(
        self, video: Pathlike, folder: Pathlike, *, cast: Pathlike | None = None
    ) -> list[Path]:
        """Writes the video's transcript and detections into `folder`, and lists the files."""
        path = existing_file(video)
        everything = Query("All of it?", ("yes", "no"), Row(path.name, "", {}))
        clip = self._clip(path, Companions(cast=cast), [everything])
        with self._plan(clip) as plan:
            update(plan, SAVED_STAGES, recorded=plan.settings, report=lambda _: None)
            return save_annotations(plan, Path(folder).expanduser())

    def _answer(
        self, queries: Mapping[Path, Sequence[Query]], given: Companions, report: Pathlike | None
    ) -> Iterator[Answer]:
        page, cards = checked_page(writable(report)) if report else None, Cards()
        clips = [self._clip(video, given, own) for video, own in queries.items()]
        encoders, spec = Plan(clips[0].work, self._settings, clips[0]).encoders, TokenizerSpec()
        faults = [fault for clip in clips for fault in clip.dataset.faults]
        faults += length_faults(
            chain(*queries.values()), lambda: spec.load(encoders.location(spec))
        )
        raise_together(faults, subject="The input")
        answers: list[Answer] = []
        with progress_bar("Videos", len(clips), "video", disable=len(clips) < 2) as bar:
            for clip in clips:
                for answer in self._answer_on(clip, cards if page else None):
                    answers.append(answer)
                    yield answer
                bar.update()
        if page:
            weighing = next(iter(self._models.values())).evidence_meaning
            write_answers(page, cards, answers, self._settings, weighing)

    def _clip(self, video: Path, given: Companions, queries: Sequence[Query]) -> Clip:
        data = self._settings.data
        work = WorkFolder(self._cache / fingerprint(str(video), self._pinned.get("image"), data))
        return Clip(work, video, given, queries, data, self._stamps)

    @contextmanager
    def _plan(self, clip: Clip) -> Iterator[Plan]:
        with clip.work.writing_shards():
            plan = Plan(clip.work, self._settings, clip, self._pinned)
            if not self._checkpoint:  # it then loads only the parts that the clip has a use for
                plan = Plan(clip.work, plan.settings.without(plan.empty_streams("test")), clip)
            yield plan

    def _answer_on(self, clip: Clip, cards: Cards | None) -> list[Answer]:
        with self._plan(clip) as plan:
            announce_downloads(
                plan.downloads() + builder_for(plan.settings).downloads(plan.settings)
            )
            counts = update(plan, recorded=plan.settings, report=lambda _: None).counts

            from storyqa.pipeline.runtime.hardware import chosen_device
            from storyqa.pipeline.runtime.world import World
            from storyqa.pipeline.scoring.predict import score_questions

            split, world = Split.of(plan, "test"), World(chosen_device(plan.settings.runtime))
            model = self._model(plan, split, world.device)
            scored = score_questions(model, split, plan.settings, world, "Asking", explain=True)
            shared = plan.stage_notes()
        if plan.summary.coverage["test"].subtitles and not self._settings.streams.subtitles:
            shared.append("this model does not read the clip's subtitles.")
        if cards is not None:
            shown = list(map(with_a_still, (item.example for item in split), scored.evidence))
            cards.add(clip.root, split, scored.predictions, shown)
        answers = []
        for (question, example), prediction, evidence in zip(split, *scored, strict=True):
            lacks = notes_on_streams(example, self._settings, bool(self._checkpoint))
            notes = [*shared, *lacks, *notes_on_limits(example, plan.settings)]
            answers.append(
                Answer(
                    list(question.options),
                    prediction.probabilities,
                    prediction.prediction,
                    list(map(Moment.of, evidence)),
                    [f"Note: {note}" for note in notes],
                    counts["crops_encoded"] + counts["frames_encoded"],
                    self.model_name,
                )
            )
        return answers

    def _model(self, plan: Plan, split: Split, device: "torch.device") -> "Scorer":
        from storyqa.pipeline.models.construction import load_model, new_model

        settings = plan.settings
        if not (
            self._checkpoint or any(t.pieces() for g in plan.summary.groups for t in plan.text(g))
        ):
            settings = settings.without(["subtitles"])  # the sound had no speech
        if settings.streams not in self._models:
            if self._checkpoint:
                model = load_model(self._checkpoint, settings)
            else:
                tokenizer = plan.encoders.location(TokenizerSpec())
                model, _ = new_model(settings, plan.encoder_digests(), tokenizer, split)
            self._models[settings.streams] = model.to(device)
        return self._models[settings.streams]

    def _require_able(self) -> None:
        settings = self._settings
        if not (self._checkpoint or builder_for(settings).answers_untrained):
            raise UserError(
                f"The {settings.model.kind} model must be trained first. Run `make train`, or "
                "leave CONFIG out to ask the ready model."
            )
        if settings.encoders.imported and settings.streams.video:
            raise UserError(
                "This model takes imported vectors, which storyqa cannot make for a video. "
                "Put the question in a dataset, and use `storyqa eval --data`."
            )
