"""Questions on any video: open the film, search it, and read what was found.

from storyqa.pipeline.ask import Answerer
answer = Answerer().ask("film.mp4", "Who left first?", ["Ann", "Bo"], subtitles="film.srt")

torch is imported only once the input has been checked.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from storyqa.features.encoders.hub import announce_downloads
from storyqa.features.faults import UserError, raise_together
from storyqa.features.files import Pathlike, private_folder, user_cache
from storyqa.features.media.parsing import parse_seconds
from storyqa.features.records import Dataset, Question
from storyqa.model.example import Example
from storyqa.model.settings import StreamSettings
from storyqa.pipeline.asking.answer import Answer, Moment, notes_on
from storyqa.pipeline.asking.saving import save_annotations
from storyqa.pipeline.asking.table import AnsweredTable, QuestionTable, writable
from storyqa.pipeline.config import RuntimeSettings, Settings
from storyqa.pipeline.layers import layered, scoring_settings
from storyqa.pipeline.models.builder import builder_for
from storyqa.pipeline.models.languages import readable, require_readable
from storyqa.pipeline.report.cards import Cards
from storyqa.pipeline.report.page import checked_page, write_answers
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.stages.examples import Item
from storyqa.pipeline.stages.film import Companions, Film, Query, Shelf
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder

if TYPE_CHECKING:
    from storyqa.model.scorer import Scorer

Time = float | str | None  # seconds, or text such as "1:15.5"


class Answerer:
    """Loads a run's folder, or an exported one, once. Each video's features are kept in `cache`.

    Without `run`, it takes the `default` run in `work` if there is one, and else the thorough
    model. `configs` and `sets` are as CONFIG and SET, so `configs=["ready"]` is the quick way.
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
            settings = layered(Settings(), ["thorough", *configs], sets)
        self._settings = settings = replace(settings, runtime=runtime or settings.runtime)
        self._require_able()
        untrained = f"the untrained {settings.model.kind} model"
        self.model_name = str(folder.path) if checkpoint else untrained
        self._models: dict[object, Scorer] = {}
        films = private_folder(Path(cache or user_cache()).expanduser() / "films")
        pinned = checkpoint.config.encoders if checkpoint else {}
        self._shelf = Shelf(settings, pinned, films)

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
        """The subtitles, boxes and cast near the video are used unless others are named."""
        if isinstance(options, str):
            raise UserError("Give the options as a list of strings.")
        path = _existing(video)
        place = path.name, "the question"
        query = Query(
            question,
            tuple(options),
            None if start is None else parse_seconds(str(start), "start", *place),
            None if end is None else parse_seconds(str(end), "end", *place),
            *place,
        )
        [answer] = self._answer({path: [query]}, _companions(subtitles, boxes, cast), None, report)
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
        place = _existing(videos, Path.exists, "file or folder") if videos else None
        given = QuestionTable(_existing(table), place, self._settings.data)
        if subtitles and len(given.queries) > 1:
            raise UserError("One subtitle file cannot serve several videos. Put each by its own.")
        named, answers = _companions(subtitles, boxes, cast), []
        try:
            for answer in self._answer(given.queries, named, given.folder, report):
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
        [film] = self._shelf.open([_existing(video)], _companions(None, None, cast), None)
        film.annotate()
        return save_annotations(film, Path(folder).expanduser())

    def _answer(
        self,
        queries: Mapping[Path, Sequence[Query]],
        named: Companions,
        folder: Path | None,
        report: Pathlike | None,
    ) -> Iterator[Answer]:
        page = checked_page(writable(report)) if report else None
        cards = Cards() if page else None
        films = self._shelf.open(list(queries), named, folder)
        checks, asked = Dataset(), {film: list[Question]() for film in films}
        for film, own in zip(films, queries.values(), strict=True):
            for number, query in enumerate(own):
                with checks.collecting_faults():
                    asked[film].append(film.question(number, query))
        raise_together(checks.faults, subject="The input")

        total = sum(map(len, asked.values()))
        with progress_bar("Asking", total, "question", disable=total < 2) as bar:
            for film, questions in asked.items():
                for answer in self._answers_on(film, questions, cards):
                    yield answer
                    bar.update()
                film.made.clear()  # its vectors go before the next film's are read
        if page and cards:
            weighing = next(iter(self._models.values())).evidence_meaning
            write_answers(page, cards, self._settings, self.model_name, weighing)

    def _answers_on(
        self, film: Film, questions: Sequence[Question], cards: Cards | None
    ) -> Iterator[Answer]:
        settings, builder = self._settings, builder_for(self._settings)
        needed = self._for_clip(bool(film.lines or film.inventory.spoken))
        asked = [text for one in questions for text in (one.text, " ".join(one.options))]
        lines = film.lines if settings.streams.subtitles else []
        require_readable(asked, lines, builder.readers(needed))  # before the film is encoded
        downloads = film.encoders.downloads(one.encoder for one in film.stages if one.encoder)
        announce_downloads(downloads + builder.downloads(needed))
        items, shared = film.items(questions), film.stage_notes()
        if film.lines and not settings.streams.subtitles:
            shared.append("this model does not read the clip's subtitles.")
        encoded = film.counts["crops_encoded"] + film.counts["frames_encoded"]
        from storyqa.pipeline.scoring.predict import answer_alone

        for question, example in items:
            needed = self._for_clip(bool(example.subtitles or example.meta or not example.boxes))
            item = Item(question, readable(example, builder.readers(needed)))
            model = self._model(film, item.example, needed)
            probabilities, choice, evidence = answer_alone(model, *item, settings.runtime)
            own = notes_on(item.example, settings, bool(self._checkpoint))
            notes = [f"Note: {note}" for note in shared + own]
            if cards:
                cards.add_answer(film.source.root, item, (probabilities, choice), evidence, notes)
            options, moments = list(item.question.options), list(map(Moment.of, evidence))
            yield Answer(options, probabilities, choice, moments, notes, encoded, self.model_name)

    def _for_clip(self, has_text: bool) -> Settings:
        """Without text, no reader need be loaded."""
        if has_text or not self._settings.streams.video:
            return self._settings
        return self._settings.without(["subtitles", "meta"])

    def _model(self, film: Film, example: Example, settings: Settings) -> Scorer:
        from storyqa.pipeline.models.construction import load_model, untrained_model
        from storyqa.pipeline.runtime.hardware import chosen_device

        key = self._checkpoint or (settings.streams, example.vectors.shape[1])
        if key not in self._models:
            if self._checkpoint:
                model = load_model(self._checkpoint, self._settings)
            else:
                model = untrained_model(film, settings, example)
            self._models[key] = model.to(chosen_device(settings.runtime))
        return self._models[key]

    def _require_able(self) -> None:
        settings = self._settings
        if not (self._checkpoint or builder_for(settings).answers_untrained):
            raise UserError(
                f"The {settings.model.kind} model must be trained first. Run `make train`, or "
                "leave CONFIG out to ask the thorough model."
            )
        if settings.encoders.imported and settings.streams.video:
            raise UserError(
                "This model takes imported vectors, which storyqa cannot make for a video. "
                "Put the question in a dataset, and use `storyqa eval --data`."
            )


def _companions(
    subtitles: Pathlike | None, boxes: Pathlike | None, cast: Pathlike | None
) -> Companions:
    return Companions(
        _existing(subtitles) if subtitles else None,
        _existing(boxes) if boxes else None,
        _existing(cast, Path.is_dir, "folder") if cast else None,
    )


def _existing(
    name: Pathlike, exists: Callable[[Path], bool] = Path.is_file, kind: str = "file"
) -> Path:
    path = Path(os.path.normpath(Path(name).expanduser().absolute()))
    if not exists(path):
        raise UserError(f"There is no {kind} {name}.")
    return path
