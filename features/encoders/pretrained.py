"""Loads `transformers` models and tokenizers, refusing any that are incomplete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig
from transformers.utils import logging

from storyqa.features.encoders.hub import TOKENIZER
from storyqa.features.encoders.precision import without_tf32
from storyqa.features.faults import UserError


def load_pretrained(auto_class: Any, folder: Path, setting: str) -> Any:
    with quietly_loading(folder, setting):
        # An fp16 checkpoint would otherwise stay fp16.
        model, report = auto_class.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    missing = set(report["missing_keys"])
    if pooler := {key for key in missing if key.startswith("pooler.")}:
        model.pooler = None  # many checkpoints have none, and a random one would be noise
    if missing := missing - pooler:
        raise UserError(
            f"{folder} lacks {len(missing)} weights, such as {min(missing)}. "
            f"Set {setting} to a complete checkpoint."
        )
    return model.eval()


def load_frozen(auto_class: Any, folder: Path, setting: str) -> Any:
    """For a model that is never trained."""
    from storyqa.features.encoders.attention import use_quick_attention  # slow to import

    model = load_pretrained(auto_class, folder, setting)
    with quietly_loading(folder, setting):
        use_quick_attention(model)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv1d | torch.nn.Conv2d):
            layer.forward = without_tf32()(layer.forward)  # type: ignore[method-assign]
    return model


def load_tokenizer(folder: Path, setting: str) -> Any:
    from transformers import AutoTokenizer

    if not TOKENIZER.files(folder):  # it would load all the same, with a vocabulary of five
        raise UserError(f"{folder} has no tokenizer. Set {setting} to a model that has one.")
    with quietly_loading(folder, setting):
        # A literal "</s>" in a subtitle is text, not a special token.
        return AutoTokenizer.from_pretrained(
            folder, split_special_tokens=True, trust_remote_code=False
        )


def load_image_processor(folder: Path, setting: str) -> Any:
    from transformers import AutoImageProcessor  # slow to import, and text does without it

    with quietly_loading(folder, setting):
        return AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)


@contextmanager
def quietly_loading(folder: Path, setting: str) -> Iterator[None]:
    """The library lists every unused head as a warning; what matters is checked above."""
    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"{setting} cannot be the model in {folder}: {cause}") from error
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = load_tokenizer(folder, "encoders.text")
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot load the tokenizer in {folder}: {error}") from error
        start, end = self._tokenizer.cls_token_id, self._tokenizer.sep_token_id
        if start is None or end is None or config.is_encoder_decoder:
            raise UserError(
                f"{folder} holds a {config.model_type} model, which is not a bidirectional text "
                "encoder. Set encoders.text to one of the BERT or RoBERTa kind."
            )
        self.markers: tuple[int, int] = start, end
        self.size = len(self._tokenizer)

    def __call__(self, texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        # With a leading space, a word has the same ids at the start of a piece as inside one.
        encoded = self._tokenizer(
            [f" {text}" for text in texts],
            add_special_tokens=False,
            return_attention_mask=False,
            verbose=False,
        )
        ids: list[list[int]] = encoded["input_ids"]
        return ids
