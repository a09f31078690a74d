"""A seeded dataset with DramaQA's proportions, and encoders with random weights."""

import io
import json
import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from storyqa.features.datasets import dramaqa

DRAMAQA_SCENES = 803
FRAME_SIZE = 1024, 768

NAMES = [f"Name{letter}" for letter in "abcdefghijklmnopqrst"]
WORDS = [f"w{number}" for number in range(5000)]
BEHAVIOURS = ["stand up", "sit down", "walk", "hold", "eat", "look at/back on"]
EMOTIONS = ["Neutral", "Happiness", "Sadness", "Anger", "Surprise", "Disgust", "Fear"]

_TOKENS_IN_A_WORD = 1.3  # RoBERTa's, on dialogue; each made-up word here is one token
_PEOPLE_IN_A_FRAME = {0: 23, 1: 60, 2: 14, 3: 2, 4: 1}  # a mean of 0.98
_LINKS_TO_A_FILE = 50_000  # file systems have a limit


def write_dataset(
    root: Path, scenes: int, seed: int, *, full_frames: bool = False, most_frames: float = math.inf
) -> None:
    """Unless `full_frames`, the frames are tiny and hard-linked, for work that never sees them."""
    chance, film = random.Random(seed), _Film(root, full_frames, seed)
    questions: dict[str, list[Any]] = {"train": [], "val": [], "test": []}
    script, shot_number = {}, 0
    (root / dramaqa.QUESTIONS).mkdir(parents=True)
    with (root / dramaqa.VISUAL).open("w") as visual:  # streamed, since it can take gigabytes
        for scene in range(scenes):
            name, first = (
                f"AnotherMissOh{scene // 45 + 1:02d}_{scene % 45 + 1:03d}",
                shot_number + 1,
            )
            split = "train" if scene % 7 < 5 else "val" if scene % 7 == 5 else "test"
            cast = dict.fromkeys(chance.sample(NAMES, 4), ("none", "Neutral"))
            asked = []
            for _ in range(_skewed(chance, median=22, mean=29, most=235)):
                if film.count >= most_frames:
                    break
                shot_number += 1
                vid, start = f"{name}_{shot_number:04d}", film.count * 8 / 25
                count = int(min(_skewed(chance, 6, 9.5, 79), most_frames - film.count))
                frames = list(film.shoot(vid, count, cast, chance))
                visual.write(
                    f"{',' if shot_number > 1 else '{'}{json.dumps(vid)}:{json.dumps(frames)}"
                )
                if chance.random() < 0.3:
                    line = {
                        "st": f"{start:.3f}",
                        "et": f"{start + 2:.3f}",
                        "speaker": chance.choice(list(cast)),
                    }
                    script[vid] = {"contained_subs": [line | {"utter": _text(chance, 11, 13, 135)}]}
                if chance.random() < 0.68:
                    asked += [(vid, [shot_number], 1)] * (1 + (chance.random() < 0.15))
            if first <= shot_number:
                asked += [(f"{name}_0000", [first, shot_number], 3)] * 10
            for vid, shots, level in asked:
                questions[split].append(_question(chance, len(questions[split]), vid, shots, level))
        visual.write("}")
    (root / dramaqa.SCRIPT).write_text(json.dumps(script))
    for split, own in questions.items():
        (root / dramaqa.QUESTIONS / dramaqa.QUESTION_FILE.format(split)).write_text(json.dumps(own))


def _skewed(chance: random.Random, median: float, mean: float, most: int) -> int:
    drawn = chance.lognormvariate(math.log(median), math.sqrt(2 * math.log(mean / median)))
    return min(most, max(1, round(drawn)))


def _text(chance: random.Random, median: float, mean: float, most: int) -> str:
    count = round(_skewed(chance, median, mean, most) * _TOKENS_IN_A_WORD)
    return " ".join(chance.choices(WORDS, k=count))


def _question(chance: random.Random, qid: int, vid: str, shots: list[int], level: int) -> Any:
    return {
        "qid": qid,
        "que": f"{chance.choice(NAMES)} {_text(chance, 6, 6.6, 24)}",
        "answers": [_text(chance, 7, 7.6, 25) for _ in range(5)],
        "correct_idx": chance.randrange(5),
        "vid": vid,
        "shot_contained": shots,
        "q_level_logic": level + chance.randrange(2),
    }


class _Film:
    def __init__(self, root: Path, full_frames: bool, seed: int) -> None:
        self.count = 0
        self._root, self._full, self._noise = root, full_frames, np.random.default_rng(seed)
        self._size = FRAME_SIZE if full_frames else (32, 24)
        self._original = root

    def shoot(
        self, vid: str, count: int, cast: dict[str, tuple[str, str]], chance: random.Random
    ) -> Iterator[Any]:
        folder = self._root.joinpath(dramaqa.IMAGES, *vid.split("_"))
        folder.mkdir(parents=True)
        for name in cast:
            if chance.random() < 0.3:
                behaviour = chance.choice(BEHAVIOURS) if chance.random() < 0.34 else "none"
                cast[name] = behaviour, chance.choice(EMOTIONS)
        order = chance.sample(list(cast), len(cast))
        crowds = chance.choices(
            list(_PEOPLE_IN_A_FRAME), list(_PEOPLE_IN_A_FRAME.values()), k=count
        )
        for crowd in crowds:
            image = f"IMAGE_{8 * self.count:010d}"
            self._write(folder / f"{image}.jpg")
            self.count += 1
            people = [self._person(name, *cast[name], chance) for name in order[:crowd]]
            yield {"frame_id": f"{vid}_{image}", "place": "", "objects": [], "persons": people}

    def _person(self, name: str, behaviour: str, emotion: str, chance: random.Random) -> Any:
        width, height = self._size
        left, top = int(chance.random() * 0.6 * width), int(chance.random() * 0.2 * height)
        rect = {
            "min_x": left,
            "min_y": top,
            "max_x": left + width // 2,
            "max_y": top + height * 7 // 8,
        }
        info = {"face_rect": rect, "full_rect": rect, "behavior": behaviour, "emotion": emotion}
        return {"person_id": name, "person_info": info, "related_objects": []}

    def _write(self, path: Path) -> None:
        if self._full or self.count % _LINKS_TO_A_FILE == 0:
            content = io.BytesIO()
            picture(self._noise, self._size).save(content, "JPEG", quality=85)
            path.write_bytes(content.getvalue())
            self._original = path
        else:
            path.hardlink_to(self._original)


def picture(noise: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Smooth noise, which makes a JPEG about as large as a television frame's."""
    coarse = noise.integers(
        255, size=(max(2, size[1] // 16), max(2, size[0] // 16), 3), dtype=np.uint8
    )
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def write_roberta_base(folder: Path) -> Path:
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, RobertaConfig, RobertaModel
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    words = ["<s>", "<pad>", "</s>", "<unk>", *NAMES, *WORDS]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer, cls_token="<s>", sep_token="</s>")
    fast.save_pretrained(folder)
    config = RobertaConfig(vocab_size=50_265, max_position_embeddings=514, type_vocab_size=1)
    RobertaModel(config, add_pooling_layer=False).save_pretrained(folder)
    return folder


def write_resnet(path: Path, depths: tuple[int, ...]) -> Path:
    import torch
    from safetensors.torch import save_file
    from torchvision.models.resnet import Bottleneck, ResNet

    resnet = ResNet(Bottleneck, depths)
    for module in resnet.modules():
        if isinstance(module, Bottleneck):  # or the activations grow past what fp16 holds
            torch.nn.init.constant_(module.bn3.weight, 0.1)
    save_file(resnet.state_dict(), path)
    return path


def write_tiny_image_encoder(folder: Path) -> None:
    from transformers import ResNetConfig, ResNetModel, ViTImageProcessor

    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])).save_pretrained(
        folder
    )
    ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
