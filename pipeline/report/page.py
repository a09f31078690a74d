"""Joins the template, its style, its script and the content into one file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from storyqa.features.faults import UserError
from storyqa.features.files import write_file
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import model_name
from storyqa.pipeline.report.cards import Cards

_SIGNATURE = b'<meta name="generator" content="storyqa">'
_SCRIPTS = ("elements.js", "charts.js", "tables.js", "cards.js", "browser.js")


def checked_page(path: Path) -> Path:
    """A page of storyqa's may be replaced, and no other file."""
    if not path.exists():
        return path
    with path.open("rb") as file:
        if _SIGNATURE in file.read(256):
            return path
    raise UserError(f"{path} is not a report, and would be replaced. Name another file.")


def write_answers(path: Path, cards: Cards, settings: Settings, name: str, weighing: str) -> None:
    """The page of `ask`, which has the cards alone. `name` is that of the model."""
    clips = list(dict.fromkeys(card["clip"] for card in cards.questions))
    content = {
        "title": clips[0] if len(clips) == 1 else f"{len(clips):,} videos",
        "facts": [("Model", f"{describe_model(settings)}. Answered by {Path(name).name}.")],
        "terms": "Share it only if you may share the video.",
        "settings": settings.portable().as_toml().decode(),
        "weighing": weighing,
    }
    write_page(path, content | cards.content())


def write_page(path: Path, content: Mapping[str, object]) -> None:
    folder = files("storyqa.pipeline.report")
    template, style, *scripts = (
        (folder / name).read_text(encoding="utf-8") for name in ("page.html", "page.css", *_SCRIPTS)
    )
    script = "\n".join(scripts)
    page = Template(template).substitute(
        style=style,
        script=script,
        # The page's policy lets no other script run, whatever the data holds.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        content=msgspec.json.encode(content).decode().replace("<", "\\u003c"),
    )
    write_file(path, page.encode())


def describe_model(settings: Settings) -> str:
    settings = settings.portable()
    encoders, streams, parts = settings.encoders, settings.streams, []
    if settings.model.kind not in ("ready", "thorough"):
        parts.append(f"{settings.model.word_vectors or encoders.text} for text")
    elif encoders.reader and streams.on != ["video"]:
        parts.append(f"{encoders.sentences} and {encoders.reader} for text")
    if streams.video:
        viewer = encoders.viewer if settings.model.kind == "thorough" else ""
        names = filter(None, [encoders.imported or encoders.image, viewer])
        parts.append(f"{' and '.join(names)} for pictures")
    name = f"The “{model_name(settings)}” model"
    return f"{name}, with {', and '.join(parts)}" if parts else name
