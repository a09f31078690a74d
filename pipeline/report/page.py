"""Joins the template, its style, its script and the content into one file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec

from storyqa.features.files import write_file


def write_page(path: Path, content: Mapping[str, object]) -> None:
    folder = files("storyqa.pipeline.report")
    template, style, *scripts = (
        (folder / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "elements.js", "charts.js", "browser.js")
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
