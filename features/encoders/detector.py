"""Finds people in frames with a pretrained `transformers` detector."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn
from torchvision.ops import nms
from transformers import AutoModelForObjectDetection

from storyqa.features.encoders.pretrained import load_frozen, load_image_processor
from storyqa.features.encoders.resnet import TunedResNet
from storyqa.features.faults import Fault, UserError
from storyqa.features.media.frames import read_changes
from storyqa.features.records import Frame, Rect

_CONFIDENCE = 0.8
_SAME_PERSON = 0.8  # the overlap (IoU) at which two boxes are one person, found twice
# People fill much of a frame, and DETR's usual 800 pixels are three times the work.
_SIZE = {"shortest_edge": 448, "longest_edge": 800}


class PersonDetector:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._processor = load_image_processor(folder, "encoders.detector")
        model = load_frozen(AutoModelForObjectDetection, folder, "encoders.detector")
        labels = {name.casefold(): label for label, name in model.config.id2label.items()}
        if "person" not in labels:
            raise UserError(f"The model in {folder} has no class 'person'. Set encoders.detector.")
        self._person, self._device, self.dtype = labels["person"], device, dtype
        self.network = model.to(device, memory_format=torch.channels_last)
        _tune_backbone(model, device, dtype)
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                layer.to(dtype)  # or autocast would convert its weights for every frame
        self._resizing = {"size": _SIZE} if self._processor.size.get("shortest_edge") else {}

    def __call__(self, root: Path, frames: Sequence[Frame]) -> list[list[Rect] | Fault]:
        found: list[list[Rect] | Fault] = []
        for image in read_changes(root, frames):
            if image is None:
                found.append(found[-1])
            else:
                found.append(image if isinstance(image, Fault) else self._people(image))
        return found

    @torch.inference_mode()
    def _people(self, image: Image.Image) -> list[Rect]:
        """One frame at a time: in a batch, padding would change its boxes."""
        inputs = self._processor(image, return_tensors="pt", **self._resizing).to(self._device)
        with torch.autocast(self._device.type, self.dtype, enabled=self.dtype != torch.float32):
            outputs = self.network(**inputs)
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        (found,) = self._processor.post_process_object_detection(
            outputs, threshold=_CONFIDENCE, target_sizes=[image.size[::-1]]
        )
        people = found["labels"] == self._person
        rects, scores = found["boxes"][people], found["scores"][people]
        return sorted(map(tuple, rects[nms(rects, scores, _SAME_PERSON)].round().tolist()))


def _tune_backbone(model: Any, device: torch.device, dtype: torch.dtype) -> None:
    """DETR's ResNet is nine tenths of its work. Any other backbone is left as it is."""
    config = model.config
    if config.model_type == "detr" and not getattr(config, "dilation", False):
        backbone = model.model.backbone
        with suppress(RuntimeError):  # its weights are not torchvision's
            tuned = TunedResNet(backbone.model.state_dict(), device, dtype, exact_blocks=0)
            tuned.register_forward_hook(lambda _, __, last: [last])  # DETR wants a list of maps
            backbone.model = tuned
