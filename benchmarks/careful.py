"""PyTorch as a careful user writes it: the baseline for every speed ratio."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.fx.experimental.optimization import fuse
from torch.nn.utils.rnn import pad_sequence

from benchmarks import authors
from storyqa.model.example import Example

_BATCH_SIZE = {"cpu": 4, "cuda": 128}


class Extractor(authors.Extractor):
    """People's crops alone, in full batches, with batch norm folded and channels last."""

    def __init__(self, weights: Path, device: torch.device) -> None:
        super().__init__(weights, device)
        self.resnet = fuse(self.resnet).to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def extract(self, root: Path, output: Path) -> None:
        crops = [
            crop
            for path, rects in authors.frames(root)
            if rects
            for crop in self.crops(Image.open(path).convert("RGB"), rects)
        ]
        pixels = torch.stack(crops).contiguous(memory_format=torch.channels_last)
        batches = pixels.split(_BATCH_SIZE[self.device.type])
        torch.save(torch.cat([self.resnet(one.to(self.device)) for one in batches]).cpu(), output)


class Model(authors.Model):
    """One question at a time, with its options as a batch, and with masks."""

    def score(self, example: Example) -> Tensor:
        device = self.text.weight.device
        rows = [authors.token_ids(example, option) for option in range(len(example.options))]
        ids = pad_sequence(rows, batch_first=True, padding_value=1).to(device)
        padding = ids == 1
        text = self.text(self.roberta(ids, attention_mask=~padding).last_hidden_state)
        video = self.video(authors.box_vectors(example).to(device)).expand(len(rows), -1, -1)
        said = self.text_block(text, video, padding).masked_fill(padding[..., None], -torch.inf)
        seen = self.video_block(video, text, None, padding)
        scores: Tensor = self.text_score(said.amax(1)) + self.video_score(seen.amax(1))
        return scores.T
