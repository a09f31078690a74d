"""What the pipeline knows of a kind of model, and the way from `model.kind` to its builder."""

import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from inspect import getfile
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, cast

from storyqa import model
from storyqa.features.encoders.hub import WEIGHTS, Part, find_offline
from storyqa.features.faults import UserError
from storyqa.features.files import file_digest, fingerprint
from storyqa.model.example import Example, token_count
from storyqa.model.selection import select
from storyqa.model.settings import StorySettings
from storyqa.pipeline import stages
from storyqa.pipeline.config import Settings
from storyqa.pipeline.models import kinds
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.store.checkpoint import ModelConfig

if TYPE_CHECKING:
    from torch import Tensor

    from storyqa.model.scorer import Scorer

SOURCE = "the model's source file"

KINDS = tuple(module.name for module in iter_modules(kinds.__path__))


class Builder:
    """Only `build` must be written. It may be called with no pretrained weights at hand."""

    answers_untrained = False  # if so, `eval` needs no run, and training starts by validating
    searches = False  # if so, it looks through a whole clip, whatever the limits

    def downloads(self, settings: Settings) -> list[tuple[str, Part]]:
        """The pretrained parts that `build` needs, by name."""
        return []

    def readers(self, settings: Settings) -> dict[str, str]:
        """The models that must know the script of its text as they are, by their settings."""
        return {}

    def build(self, config: ModelConfig) -> Scorer:
        raise NotImplementedError

    def new(self, config: ModelConfig, training: Split | None) -> tuple[Scorer, ModelConfig]:
        """With its config, and there anything that `load` will need. `ask` has no `training`."""
        return self.build(config), config

    def load(self, config: ModelConfig, weights: Mapping[str, Tensor]) -> Scorer:
        model = self.build(config)
        model.load_state_dict(weights)
        return model

    def tokens(self, example: Example, settings: Settings) -> int:
        """What the example costs in memory, counted in the tokens that a text encoder reads."""
        context = token_count([example.question, *example.subtitles, *example.meta])
        return min(context, settings.model.max_tokens) + token_count(example.options)

    def within_limits(self, example: Example, settings: Settings) -> Example:
        """What the model keeps of a clip, for the audit."""
        return select(example, settings.streams, settings.model, StorySettings())

    def starting_files(self, settings: Settings) -> dict[str, list[Path]]:
        """Those on this machine that a run starts from. It resumes only while they are the same."""
        text = find_offline(settings.encoders.text, WEIGHTS)
        return {"the text encoder's weights": WEIGHTS.files(text)} if text else {}


class OwnBuilder(Builder):
    def build(self, config: ModelConfig) -> Scorer:
        from storyqa.model.packing.padded import PaddedCollator

        model: Scorer = _model_class(config.settings)(config)
        if not hasattr(model, "collate"):
            model.collate = PaddedCollator(config.settings.model, config.box_width)
        return model

    def starting_files(self, settings: Settings) -> dict[str, list[Path]]:
        files = own_source(settings)
        return {SOURCE: files} if files else {}


def own_source(settings: Settings) -> list[Path]:
    """The file of a user's own model, if they have named it."""
    kind = settings.model.kind
    is_named = kind not in KINDS and kind in settings.runtime.trusted_models
    return [Path(getfile(_model_class(settings)))] if is_named else []


def _model_class(settings: Settings) -> Any:
    """A name that came from a checkpoint, or from any other stored file, is never imported."""
    from storyqa.model.scorer import Scorer

    kind = settings.model.kind
    if kind not in settings.runtime.trusted_models:
        raise UserError(
            f"This model is the class {kind}, and storyqa imports only a module that you name. "
            f"If you trust it, add SET=model.kind={kind} (--set model.kind={kind})."
        )
    module, _, name = kind.partition(":")
    here = str(Path.cwd())
    sys.path.append(here)  # last, so that no file here can stand in for an installed library
    try:
        found = getattr(import_module(module), name, None)
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(
            f"model.kind={kind} cannot be imported ({error}). Give a module that is installed or "
            "in the current folder, such as examples.own_model:Model."
        ) from error
    finally:
        sys.path.remove(here)
    if not (isinstance(found, type) and issubclass(found, Scorer)):
        raise UserError(
            f"{module} has no class {name} that derives from {Scorer.__module__}.Scorer."
        )
    return found


def require_known_kind(settings: Settings) -> None:
    if settings.model.kind not in KINDS and ":" not in settings.model.kind:
        raise UserError(
            f"model.kind must be one of {', '.join(KINDS)}, or module:Class for a model of your "
            f"own, not {settings.model.kind!r}."
        )


def builder_for(settings: Settings) -> Builder:
    """A user's module is not imported until a model is built."""
    require_known_kind(settings)
    if settings.model.kind not in KINDS:
        return OwnBuilder()
    return cast(Builder, import_module(f"{kinds.__name__}.{settings.model.kind}").BUILDER)


@cache
def code_version() -> str:
    """Of the source that turns shards into scores. Nobody can forget to raise it."""
    folders = [Path(part.__path__[0]) for part in (model, stages)] + [Path(__file__).parent]
    return fingerprint([file_digest(path) for one in folders for path in sorted(one.rglob("*.py"))])
