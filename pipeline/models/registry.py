"""From `model.kind` to a model: a module of `kinds/`, or a user's own `module:Class`."""

from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import cast

from storyqa import model
from storyqa.features.faults import UserError
from storyqa.features.files import file_digest, fingerprint
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models.builder import Builder
from storyqa.pipeline.models.own import OwnBuilder

KINDS = tuple(module.name for module in iter_modules([str(Path(__file__).with_name("kinds"))]))


def is_own(settings: Settings) -> bool:
    return ":" in settings.model.kind


def require_known_kind(settings: Settings) -> None:
    if settings.model.kind not in KINDS and not is_own(settings):
        raise UserError(
            f"model.kind must be one of {', '.join(KINDS)}, or module:Class for a model of your "
            f"own, not {settings.model.kind!r}."
        )


def builder_for(settings: Settings) -> Builder:
    """A user's module is not imported until a model is built."""
    require_known_kind(settings)
    if is_own(settings):
        return OwnBuilder()
    return cast(Builder, import_module(f"{__package__}.kinds.{settings.model.kind}").BUILDER)


@cache
def code_version() -> str:
    """Of the source that turns shards into scores. Nobody can forget to raise it."""
    here = Path(__file__).parent
    folders = Path(model.__file__).parent, here, here.with_name("data")
    return fingerprint([file_digest(path) for one in folders for path in sorted(one.rglob("*.py"))])
