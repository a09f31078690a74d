"""A pretrained T5 reads the chosen sentences, and gives each option's likelihood as its answer."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers.activations import NewGELUActivation

from storyqa.model.packing.kernels import quick_linear
from storyqa.model.scorer import Tensors

_PER_TOKEN = 0.5  # nats given back for each token, or a short option would win by being short


@dataclass
class Prompt(Tensors):
    """One question. The options are sorted, so that the order they came in cannot matter."""

    ids: Tensor
    answers: Tensor  # the tokens of all the options, end to end
    previous: Tensor  # for each of those, the one before it in its option
    option: Tensor  # for each of those, its option's place in the question

    @classmethod
    def of(cls, tokenizer: Any, context: str, question: str, options: Sequence[str]) -> Self:
        order = sorted(range(len(options)), key=options.__getitem__)
        listed = " ".join(f"- {options[number]}" for number in order)
        text = f"{context} Question: {question} OPTIONS: {listed} Answer:"  # as FLAN's tasks
        texts = [spelled(tokenizer, one) for one in (text, *(options[n] for n in order))]
        ids, *answers = tokenizer(texts, verbose=False).input_ids
        return cls(
            torch.tensor(ids),
            torch.tensor([token for answer in answers for token in answer]),
            torch.tensor([t for answer in answers for t in (tokenizer.pad_token_id, *answer[:-1])]),
            torch.tensor([n for n, answer in zip(order, answers, strict=True) for _ in answer]),
        )


def spelled(tokenizer: Any, text: str) -> str:
    """A letter that the tokenizer lacks loses its accent, and a sign such as a note is left out."""
    return text.translate({ord(one): _stand_in(tokenizer, one) for one in set(text)})


@lru_cache(maxsize=4096)
def _stand_in(tokenizer: Any, character: str) -> str:
    if tokenizer.unk_token_id not in tokenizer.encode(character):
        return character
    plain = unicodedata.normalize("NFKD", character)[0]
    return "" if plain == character else _stand_in(tokenizer, plain)


class Reader(nn.Module):
    """Its state is what it trains: adapters, or at a rank of 0 the encoder's linear layers."""

    def __init__(self, network: Any, adapter_rank: int) -> None:
        super().__init__()
        self.network = network
        # The fused CPU kernel is slower than plain products once T5's position bias is added.
        network.set_attn_implementation("eager")
        linears = {one for one in network.encoder.modules() if isinstance(one, nn.Linear)}
        tuned = set() if adapter_rank else linears
        for module in [one for one in network.modules() if one not in tuned]:
            for name, child in module.named_children():
                if isinstance(child, nn.Linear) and child not in tuned:
                    rank = 0 if child is network.get_output_embeddings() else adapter_rank
                    setattr(module, name, FrozenLinear(child, rank))
                elif isinstance(child, NewGELUActivation):  # the same function, in one operation
                    setattr(module, name, nn.GELU("tanh"))
            for name, weight in list(module.named_parameters(recurse=False)):
                delattr(module, name)
                module.register_buffer(name, weight.detach(), persistent=False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # without dropout, training starts at the untrained answers

    def forward(self, prompts: Sequence[Prompt], options: int) -> Tensor:
        """[prompts, options]. A CPU reads them one by one, since padding costs it more."""
        device = prompts[0].ids.device.type
        # T5's activations overflow float16.
        lowered = torch.is_autocast_enabled(device)
        lowered &= torch.get_autocast_dtype(device) == torch.bfloat16
        with torch.autocast(device, torch.bfloat16, enabled=lowered):
            groups = [[prompt] for prompt in prompts] if device == "cpu" else [prompts]
            return torch.cat([self.read_together(group, options) for group in groups])

    def read_together(self, prompts: Sequence[Prompt], options: int) -> Tensor:
        def padded(name: str, value: int = 0) -> Tensor:
            return pad_sequence([getattr(one, name) for one in prompts], True, value)

        ids, option = padded("ids", -1), padded("option", options)
        # T5's positions are relative, so an option that sees only itself is decoded as if alone.
        visible = (option[:, :, None] == option[:, None]).tril()[:, None]
        logits = self.network(
            input_ids=ids.clamp(min=0),
            attention_mask=ids >= 0 if len(prompts) > 1 else None,
            decoder_input_ids=padded("previous"),
            decoder_attention_mask=torch.where(visible, 0.0, -1e9),
            use_cache=False,
        ).logits
        nats = -logits.float().log_softmax(2).gather(2, padded("answers")[..., None])[..., 0]
        totals = nats.new_zeros(len(prompts), options + 1).scatter_add(1, option, _PER_TOKEN - nats)
        likelihoods: Tensor = totals[:, :options]
        return likelihoods


class FrozenLinear(nn.Module):
    """With a `rank`, it has an adapter: a low-rank update that starts at zero (LoRA)."""

    weight: Tensor

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.register_buffer("weight", layer.weight.detach(), persistent=False)
        self._lowered: Tensor | None = None  # autocast would convert a frozen weight at every call
        self.down = nn.Linear(layer.in_features, rank, bias=False) if rank else None
        self.up = nn.Linear(rank, layer.out_features, bias=False) if rank else None
        if self.up:
            nn.init.zeros_(self.up.weight)

    def forward(self, rows: Tensor) -> Tensor:
        weight = self.weight
        if torch.is_autocast_enabled(rows.device.type):
            if self._lowered is None or self._lowered.device != weight.device:
                self._lowered = weight.bfloat16()
            weight, rows = self._lowered, rows.bfloat16()
        result = quick_linear(rows, weight)
        return result + self.up(self.down(rows)) if self.up and self.down else result
