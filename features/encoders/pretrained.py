"""Loads `transformers` models and tokenizers, refusing any that are incomplete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers  # which loads each of its classes only when it is used
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers.utils import logging

from storyqa.features.encoders.hub import TOKENIZER
from storyqa.features.encoders.precision import without_tf32
from storyqa.features.faults import UserError

_QUICK = "storyqa_products"
_QUERIES_AT_ONCE = 256  # so that the logits of a long input stay in the cache


def load_pretrained(
    auto_class: Any, folder: Path, setting: str, dtype: torch.dtype = torch.float32
) -> Any:
    with quietly_loading(folder, setting):
        # An fp16 checkpoint would otherwise stay fp16.
        model, report = auto_class.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, trust_remote_code=False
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


def load_frozen(
    auto_class: Any, folder: Path, setting: str, dtype: torch.dtype = torch.float32
) -> Any:
    """For a model that is never trained."""
    model = load_pretrained(auto_class, folder, setting, dtype)
    if getattr(model.config, "_attn_implementation", None) == "sdpa":
        masks = transformers.AttentionMaskInterface()
        masks.register(_QUICK, masks["sdpa"])
        transformers.AttentionInterface.register(_QUICK, _attention)
        with quietly_loading(folder, setting):
            model.set_attn_implementation(_QUICK)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv1d | torch.nn.Conv2d):
            layer.forward = without_tf32()(layer.forward)  # type: ignore[method-assign]
    return model


def load_chat_model(folder: Path, setting: str, dtype: torch.dtype) -> tuple[Any, Any]:
    """One that takes pictures, and its processor."""
    with quietly_loading(folder, setting):
        processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    if not (hasattr(processor, "image_processor") and getattr(processor, "chat_template", None)):
        raise UserError(
            f"The model in {folder} cannot chat about pictures. Set {setting} to one such as "
            "HuggingFaceTB/SmolVLM2-500M-Video-Instruct."
        )
    return load_frozen(transformers.AutoModelForImageTextToText, folder, setting, dtype), processor


def load_tokenizer(folder: Path, setting: str) -> Any:
    if not TOKENIZER.files(folder):  # it would load all the same, with a vocabulary of five
        raise UserError(f"{folder} has no tokenizer. Set {setting} to a model that has one.")
    with quietly_loading(folder, setting):
        # A literal "</s>" in a subtitle is text, not a special token.
        return transformers.AutoTokenizer.from_pretrained(
            folder, split_special_tokens=True, trust_remote_code=False
        )


def load_image_processor(folder: Path, setting: str) -> Any:
    with quietly_loading(folder, setting):
        return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)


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
    def __init__(self, folder: Path, *_: object) -> None:
        self._tokenizer = load_tokenizer(folder, "encoders.text")
        with quietly_loading(folder, "encoders.text"):
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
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


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    """In bf16 on a CPU, the fused kernel takes 2 to 8 times as long as two plain products."""
    is_causal = options.get("is_causal") or getattr(module, "is_causal", True)
    sees_all = attention_mask is None and not (is_causal and query.size(2) > 1)
    is_plain = sees_all and key.size(1) == query.size(1) and options.get("position_bias") is None
    if not (is_plain and query.is_cpu and query.dtype == torch.bfloat16):
        return transformers.AttentionInterface()["sdpa"](
            module, query, key, value, attention_mask, **options
        )
    # From [B, heads, places, head size] to [B, places, heads, head size].
    query = query * (options.get("scaling") or query.size(3) ** -0.5)
    key, value = key.contiguous(), value.contiguous()
    parts = [(part @ key.mT).softmax(3) @ value for part in query.split(_QUERIES_AT_ONCE, 2)]
    return torch.cat([part.transpose(1, 2) for part in parts], 1).contiguous(), None
