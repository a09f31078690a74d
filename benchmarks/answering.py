"""The ready model beside a small video language model, on a folder of videos with questions."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import torch

from storyqa.features.datasets import read_dataset
from storyqa.features.files import fingerprint
from storyqa.features.media.video import probe, sample_video
from storyqa.features.records import Question
from storyqa.pipeline.ask import Answerer
from storyqa.pipeline.config import Settings
from storyqa.pipeline.runtime import hardware, tables
from storyqa.pipeline.runtime.progress import progress_bar

_PEER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
_IMPORTS = (
    "import torch; from transformers import AutoTokenizer, BertModel, SiglipModel, "
    "T5ForConditionalGeneration"
)


class _Peer:
    """In bf16, with one frame a second, and one forward pass for each question."""

    def __init__(self, root: Path, device: torch.device) -> None:
        from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoTokenizer

        self._root, self._device = root, device
        self._pictures: Any = AutoImageProcessor.from_pretrained(_PEER, do_image_splitting=False)
        self._tokenizer: Any = AutoTokenizer.from_pretrained(_PEER)
        self._model: Any = AutoModelForImageTextToText.from_pretrained(_PEER, dtype=torch.bfloat16)
        self._model.to(device)

    @torch.inference_mode()
    def __call__(self, question: Question) -> int:
        start, end = question.span or (0, probe(self._root, question.clip).end)
        frames = list(sample_video(self._root, question.clip, np.arange(start, end).tolist()))
        letters = [chr(ord("A") + number) for number in range(len(question.options))]
        around = "<fake_token_around_image>"
        prompt = "<|im_start|>User:" + f"{around}<global-img>{'<image>' * 64}{around}" * len(frames)
        prompt += "\n".join(
            [question.text, *map("{}. {}".format, letters, question.options, strict=True)]
        )
        prompt += "\nAnswer with the letter.<end_of_utterance>\nAssistant: Answer:"
        given = self._tokenizer(prompt, return_tensors="pt")
        given.update(self._pictures([frames], return_tensors="pt"))
        logits = self._model(**given.to(self._device), logits_to_keep=1).logits[0, -1]
        return int(logits[[self._tokenizer.encode(f" {one}")[-1] for one in letters]].argmax())


def answering(folder: Path, settings: Settings, root: Path, videos: int) -> str:
    """On the validation questions of `videos` videos, or of all. Loading is not timed."""
    dataset = read_dataset(root, "videos", settings.data)
    questions = [one for one in dataset.questions if one.split == "val"]
    chosen = sorted({one.clip for one in questions}, key=fingerprint)[: videos or None]
    questions = sorted((one for one in questions if one.clip in chosen), key=lambda q: q.clip)
    answerer = Answerer(None, folder / "cache", settings.runtime, work=folder, configs=["ready"])

    def ours(question: Question) -> int:
        start, end = question.span or (None, None)
        asked = root / question.clip, question.text, question.options
        return answerer.ask(*asked, start=start, end=end).prediction

    sides: dict[str, Any] = {
        "SmolVLM2": _Peer(root, hardware.devices(settings.runtime)[0]),
        "ready": ours,
    }
    # A video that is not timed loads the weights.
    warm_up = next(one for one in dataset.questions if one.clip not in chosen)
    seconds, marks = dict.fromkeys(sides, 0.0), {name: list[bool]() for name in sides}
    with progress_bar("Answering", len(questions) + 1, "question") as bar:
        for question in (warm_up, *questions):
            for name, side in sides.items():
                started, is_right = time.perf_counter(), side(question) == question.answer
                if question is not warm_up:
                    seconds[name] += time.perf_counter() - started
                    marks[name].append(is_right)
            bar.update()
    rows = [[f"{len(questions)} questions on {len(chosen)} videos", "Seconds", "Ratio", "Accuracy"]]
    for name, own in seconds.items():
        ratio = f"{seconds['SmolVLM2'] / own:.1f}x"
        rows.append([name, f"{own:.1f}", ratio, f"{100 * fmean(marks[name]):.1f}"])
    return f"{tables.terminal(rows)}\n\n{second_question(folder, root / chosen[0])}"


def second_question(folder: Path, video: Path) -> str:
    """A whole command on a cached video, beside the imports that it cannot do without."""
    ask: list[Any] = [
        "-m",
        "storyqa.pipeline",
        "ask",
        video,
        "--cache",
        folder / "cache",
        "--config=ready",
        "--work",
        folder,
    ]
    times: dict[str, list[float]] = {"the imports alone": [], "storyqa ask, again": []}
    for number in range(6):
        question = ["--question", f"What is in box {number}?", "--option", "tea", "--option", "ink"]
        for own, words in zip(times.values(), (["-c", _IMPORTS], ask + question), strict=True):
            started = time.perf_counter()
            subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
            own.append(time.perf_counter() - started)
    rows = [[name, f"{median(own[1:]):.2f}"] for name, own in times.items()]
    return tables.terminal([["A whole command", "Seconds"], *rows])
