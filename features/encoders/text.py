"""Frozen encoders of short texts: a sentence encoder, and the text tower of CLIP or SigLIP."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel

from storyqa.features.encoders.families import read_config, sentence_reading
from storyqa.features.encoders.pretrained import load_frozen, load_tokenizer
from storyqa.features.faults import UserError

_BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}
_LONGEST_SENTENCE = 256  # tokens


class SentenceEncoder:
    """A model in the layout of sentence-transformers. Its vectors have a length of 1."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._tokenizer = load_tokenizer(folder, "encoders.sentences")
        self.network = load_frozen(AutoModel, folder, "encoders.sentences").to(device, dtype)
        self._pooling, self._prefix = sentence_reading(folder)
        self._device, self.dtype = device, dtype
        if self.network.config.is_encoder_decoder or hasattr(self.network, "vision_model"):
            raise UserError(
                f"The model in {folder} is no sentence encoder. Set encoders.sentences to one "
                "such as sentence-transformers/all-MiniLM-L6-v2."
            )

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        texts = [self._prefix + text for text in texts]
        ids = self._tokenizer(texts, truncation=True, max_length=_LONGEST_SENTENCE).input_ids
        return _by_length(ids, self._encode, self._device)

    def _encode(self, ids: Tensor) -> Tensor:
        states = self.network(input_ids=ids).last_hidden_state.float()
        pooled = states[:, 0] if self._pooling == "cls" else states.mean(1)
        return functional.normalize(pooled, dim=1)


class TextTower:
    """A vector's dot product with a picture's unit vector is the model's own logit."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        # Other text towers, such as Chinese CLIP's, would attend to the padding.
        if read_config(folder).get("model_type") not in ("siglip", "siglip2", "clip"):
            raise UserError(
                f"The image encoder in {folder} shares no space with text that storyqa can read. "
                "Set encoders.image to a SigLIP or CLIP, such as google/siglip2-base-patch16-224."
            )
        model = load_frozen(AutoModel, folder, "encoders.image")
        self._tokenizer = _padding_tokenizer(
            folder, model.config.text_config.max_position_embeddings
        )
        self._scale, self._device = float(model.logit_scale.detach().exp()), device
        model.vision_model = None
        # SigLIP 2's table of words is most of its weights, and a text needs only a few rows.
        embeddings, model.text_model.embeddings = model.text_model.embeddings.to(device), None
        self.network, self.dtype = model.to(device, dtype), dtype
        embeddings.register_forward_hook(lambda _, __, rows: rows.to(dtype))
        model.text_model.embeddings = embeddings

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        # SigLIP was trained on lower case at one length, and pools the last place.
        # CLIP pools its end token, which does not see the padding after it.
        encoded = self._tokenizer.encode_batch([text.lower() for text in texts])
        return _by_length([one.ids for one in encoded], self._encode, self._device)

    def _encode(self, ids: Tensor) -> Tensor:
        vectors = self.network.get_text_features(input_ids=ids).pooler_output
        return self._scale * functional.normalize(vectors.float(), dim=1)


def _padding_tokenizer(folder: Path, length: int) -> Any:
    """Read directly: `transformers` builds SigLIP 2's twice, which takes a second longer."""
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        pad = msgspec.json.decode((folder / "tokenizer_config.json").read_bytes())["pad_token"]
    except Exception as error:  # the library raises nothing narrower
        raise UserError(
            f"{folder} lacks a whole tokenizer.json or tokenizer_config.json ({error}). "
            "Download the model again, or correct encoders.image."
        ) from error
    pad = pad["content"] if isinstance(pad, dict) else pad
    tokenizer.encode_special_tokens = True  # a literal "<eos>" in an option is text
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id(pad), pad_token=pad)
    return tokenizer


@torch.inference_mode()
def _by_length(
    ids: Sequence[list[int]], encode: Callable[[Tensor], Tensor], device: torch.device
) -> NDArray[np.float32]:
    """A batch holds texts of one length, so nothing is spent on padding."""
    order = sorted(range(len(ids)), key=lambda number: len(ids[number]))
    vectors: list[Tensor] = []
    for length, numbers in groupby(order, key=lambda number: len(ids[number])):
        alike = torch.tensor([ids[number] for number in numbers], device=device)
        vectors += map(encode, alike.split(max(1, _BATCH_TOKENS[device.type] // length)))
    return torch.cat(vectors).cpu().numpy()[np.argsort(order)]
