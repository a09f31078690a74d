"""The authors' way of running the model, written plainly.

It leaves out their unused projection onto the vocabulary.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision import models, transforms
from transformers import RobertaModel

from storyqa.features.datasets import dramaqa
from storyqa.model.example import Example

_WIDTH, _HEADS, _DROPOUT = 300, 6, 0.1


def frames(root: Path) -> list[tuple[Path, list[Any]]]:
    """Each frame's file, and its people's boxes."""
    found = []
    for vid, own in json.loads((root / dramaqa.VISUAL).read_text()).items():
        for frame in own:
            name = frame["frame_id"].removeprefix(f"{vid}_")
            rects = [tuple(one["person_info"]["full_rect"].values()) for one in frame["persons"]]
            found.append((root.joinpath(dramaqa.IMAGES, *vid.split("_"), f"{name}.jpg"), rects))
    return found


class Extractor:
    """Eager fp32: whole frames in batches of 32, then one call for each frame's people."""

    def __init__(self, weights: Path, device: torch.device) -> None:
        self.resnet, self.device = models.resnet152(), device
        self.resnet.load_state_dict(load_file(weights))
        self.resnet.fc = nn.Identity()
        self.resnet.eval().to(device)
        self._prepare = transforms.Compose(
            [transforms.Resize((224, 224)), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
        )

    @torch.no_grad()
    def extract(self, root: Path, output: Path) -> None:
        listed, vectors = frames(root), []
        for start in range(0, len(listed), 32):
            wholes = []
            for path, rects in listed[start : start + 32]:
                image = Image.open(path).convert("RGB")
                wholes.append(self._prepare(image))
                vectors.append(self._encode(self.crops(image, rects) or wholes[-1:]))
            vectors.append(self._encode(wholes))
        torch.save(vectors, output)

    def crops(self, image: Image.Image, rects: Sequence[Any]) -> list[Tensor]:
        return [self._prepare(image.crop(rect)) for rect in rects]

    def _encode(self, images: list[Tensor]) -> Tensor:
        vectors: Tensor = self.resnet(torch.stack(images).to(self.device)).cpu()
        return vectors


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(_WIDTH, _HEADS, batch_first=True)
        self.fuse = nn.Sequential(nn.Linear(2 * _WIDTH, _WIDTH), nn.ReLU(), nn.Dropout(_DROPOUT))
        self.cross_norm, self.norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)

    def forward(
        self, x: Tensor, y: Tensor, x_padding: Tensor | None = None, y_padding: Tensor | None = None
    ) -> Tensor:
        c = self.cross_norm(x + self.attention(x, y, y, y_padding, need_weights=False)[0])
        own = self.attention(x, x, x, x_padding, need_weights=False)[0]
        out: Tensor = self.norm(x + self.fuse(torch.cat([own, c], 2)))
        return out


class Model(nn.Module):
    """Padded to the batch's longest, without masks, with one RoBERTa call for each option."""

    def __init__(self, roberta: str) -> None:
        super().__init__()
        self.roberta = RobertaModel.from_pretrained(roberta, add_pooling_layer=False)
        self.text, self.video = nn.Linear(768, _WIDTH), nn.Linear(2048, _WIDTH)
        self.text_block, self.video_block = _Block(), _Block()
        self.text_score, self.video_score = nn.Linear(_WIDTH, 1), nn.Linear(_WIDTH, 1)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        device = self.text.weight.device
        boxes = list(map(box_vectors, examples))
        video = self.video(pad_sequence(boxes, batch_first=True).to(device))
        scores = []
        for option in range(5):
            rows = [token_ids(example, option) for example in examples]
            ids = pad_sequence(rows, batch_first=True, padding_value=1).to(device)
            text = self.text(self.roberta(ids).last_hidden_state)
            s_l = self.text_score(self.text_block(text, video).amax(1))
            scores.append(s_l + self.video_score(self.video_block(video, text).amax(1)))
        return torch.cat(scores, 1)


def box_vectors(example: Example) -> Tensor:
    return torch.tensor(example.vectors) if example.boxes else torch.zeros(1, 2048)


def token_ids(example: Example, option: int) -> Tensor:
    segments = [example.question], example.subtitles, example.meta, [example.options[option]]
    ids = [i for own in segments for i in (0, *(i for p in own for i in p.ids.tolist()), 2)]
    return torch.tensor(ids)
