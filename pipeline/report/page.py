"""Joins the template, its style, its script and the content into one file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from storyqa.features.files import write_file
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import model_name

_SCRIPTS = ("elements.js", "charts.js", "tables.js", "cards.js", "browser.js")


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
    if settings.model.kind != "ready":
        parts.append(f"{settings.model.word_vectors or encoders.text} for text")
    elif encoders.reader and streams.on != ["video"]:
        parts.append(f"{encoders.sentences} and {encoders.reader} for text")
    if streams.video:
        parts.append(f"{encoders.imported or encoders.image} for pictures")
    name = f"The “{model_name(settings)}” model"
    return f"{name}, with {', and '.join(parts)}" if parts else name
