"""The page of `ask`, which has the cards alone."""

from collections.abc import Sequence
from pathlib import Path

from storyqa.features.faults import UserError
from storyqa.pipeline.asking.answer import Answer
from storyqa.pipeline.config import Settings
from storyqa.pipeline.report.cards import Cards
from storyqa.pipeline.report.page import describe_model, write_page

_SIGNATURE = b'<meta name="generator" content="storyqa">'


def checked_page(path: Path) -> Path:
    """A page of storyqa's may be replaced, and no other file."""
    if path.exists():
        with path.open("rb") as file:
            if _SIGNATURE not in file.read(256):
                raise UserError(
                    f"{path} is not a report, and would be replaced. Name another file."
                )
    return path


def write_answers(
    path: Path, cards: Cards, answers: Sequence[Answer], settings: Settings, weighing: str
) -> None:
    for number, (card, answer) in enumerate(zip(cards.questions, answers, strict=True), 1):
        card.update(id=str(number), level="", notes=answer.notes)
    clips = list(dict.fromkeys(card["clip"] for card in cards.questions))
    model = f"{describe_model(settings)}. Answered by {Path(answers[0].model).name}."
    content = {
        "title": clips[0] if len(clips) == 1 else f"{len(clips):,} videos",
        "facts": [("Model", model)],
        "terms": "Share it only if you may share the video.",
        "settings": settings.portable().as_toml().decode(),
        "weighing": weighing,
    }
    write_page(path, content | cards.content())
