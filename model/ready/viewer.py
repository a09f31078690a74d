"""A vision-language model looks at a few frames, with their lines and times, and picks a letter."""

import hashlib
import inspect
from collections import OrderedDict
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from storyqa.model import UnsuitableError
from storyqa.model.ready.look import Look

_LARGEST_FRAME = 768, 768  # some processors would make thousands of tokens of a frame in HD
_FRAMES_KEPT = 1024  # the most recent, as their encoder left them
_CHOICES = "\0"  # stands for the options while the chat template is applied
_FEATURES = "pooler_output", "deepstack_features"  # what a language model reads of its pictures


class Viewer:
    """It is never trained. It is no module, so that a checkpoint holds nothing of it."""

    def __init__(self, network: Any, processor: Any) -> None:
        self._processor, self._tokenizer = processor, processor.tokenizer
        self._network = network
        self._encoded: OrderedDict[bytes, Any] = OrderedDict()
        self._markers = [str(one) for one in self._tokenizer.added_tokens_decoder.values()]
        self.shares_work = "mm_encoder_outputs" in inspect.signature(network.forward).parameters
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = False  # tiles cost 13 times as much

    @torch.no_grad()
    def __call__(self, look: Look, device: torch.device) -> Tensor:
        """[options]: log-probabilities.

        Small models favour the early letters, so the options are listed forwards and backwards.
        They are sorted first, so the order that they came in cannot matter.
        """
        network, count = self._network.to(device), len(look.options)
        if count > len(ascii_uppercase):
            raise UnsuitableError("The viewer takes at most 26 options. Use CONFIG=ready.")
        order = sorted(range(count), key=look.options.__getitem__)
        turns = [order, order[::-1]]
        frames = [_shrunk(one) for one in look.content if not isinstance(one, str)]
        start, end = self._prompt(look).split(_CHOICES)
        endings = [self._choices([look.options[n] for n in turn]) + end for turn in turns]
        with torch.autocast(device.type, enabled=False):  # it has a precision of its own
            if self.shares_work:
                logits = self._continued(network, frames, start, endings)
            else:
                whole = [self._inputs(network, start + ending, frames) for ending in endings]
                logits = [network(**inputs).logits[0, -1] for inputs in whole]
        letters = [self._ids(f"Answer: {letter}")[-1] for letter in ascii_uppercase[:count]]
        by_letter = torch.stack(logits)[:, letters].float().log_softmax(1)  # [turns, letters]
        by_option = by_letter.gather(1, torch.tensor(turns, device=device).argsort(1))
        return by_option.mean(0).log_softmax(0)

    def _continued(
        self, network: Any, frames: list[Image.Image], start: str, endings: Sequence[str]
    ) -> list[Tensor]:
        """The next token's logits after each ending. What comes before them is read once."""
        encoded = [self._encode(network, frame) for frame in frames]
        features = {name: _joined([one[name] for one in encoded]) for name in encoded[0]}
        inputs = self._inputs(network, start, frames)
        inputs = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
        pictures = {"image": type(encoded[0])(**features)}
        read = network(**inputs, mm_encoder_outputs=pictures, use_cache=True, logits_to_keep=1)
        ids = [torch.tensor(self._ids(ending), device=network.device) for ending in endings]
        read.cache.reorder_cache(ids[0].new_zeros(len(ids)))  # a copy for each ending
        # Any padding comes last, where no real token sees it.
        last = torch.tensor([len(own) - 1 for own in ids], device=network.device)
        output = network(input_ids=pad_sequence(ids, True), cache=read.cache, logits_to_keep=last)
        return list(output.logits.diagonal().T)

    def _encode(self, network: Any, frame: Image.Image) -> Any:
        key = hashlib.blake2b(repr(frame.size).encode() + frame.tobytes()).digest()
        if key not in self._encoded:
            encode = network.base_model.get_image_features
            content = [{"type": "image"}]
            inputs = self._inputs(network, self._as_chat(content), [frame])
            wanted = inspect.signature(encode).parameters
            output = encode(**{k: v for k, v in inputs.items() if k in wanted}, return_dict=True)
            self._encoded[key] = type(output)(**{k: output[k] for k in _FEATURES if k in output})
            if len(self._encoded) > _FRAMES_KEPT:
                self._encoded.popitem(last=False)
        self._encoded.move_to_end(key)
        return self._encoded[key]

    def _prompt(self, look: Look) -> str:
        content = [
            _text(self._plain(one)) if isinstance(one, str) else {"type": "image"}
            for one in look.content
        ]
        question = f"Question: {self._plain(look.question)}\nChoices:"
        content.append(_text(f"{question}{_CHOICES}\nAnswer with the letter."))
        chat = self._as_chat(content)
        return f"{chat}Answer:" if chat[-1].isspace() else f"{chat} Answer:"

    def _choices(self, options: Sequence[str]) -> str:
        lettered = zip(ascii_uppercase, options, strict=False)
        return "".join(f"\n{letter}. {self._plain(option)}" for letter, option in lettered)

    def _as_chat(self, content: list[dict[str, str]]) -> str:
        messages = [{"role": "user", "content": content}]
        return str(self._processor.apply_chat_template(messages, add_generation_prompt=True))

    def _plain(self, text: str) -> str:
        """A literal "<image>" in a line is text, and must not stand for a picture."""
        for marker in self._markers:
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        return text.replace(_CHOICES, " ")

    def _inputs(self, network: Any, chat: str, frames: list[Image.Image]) -> Any:
        has_start = chat.startswith(self._tokenizer.bos_token or _CHOICES)
        inputs = self._processor(
            text=[chat], images=[frames], add_special_tokens=not has_start, return_tensors="pt"
        )
        return inputs.to(network.device, network.dtype)

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _shrunk(pixels: NDArray[np.uint8]) -> Image.Image:
    frame = Image.fromarray(pixels)
    frame.thumbnail(_LARGEST_FRAME)
    return frame


def _joined(parts: Sequence[Any]) -> Any:
    """Each frame's features are a tensor, a list of tensors, or such a list for each layer."""
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    if isinstance(parts[0][0], Tensor):
        return [tensor for part in parts for tensor in part]
    return [_joined(layer) for layer in zip(*parts, strict=True)]
