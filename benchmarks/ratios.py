"""Features, training and evaluation beside a careful user's PyTorch, and the authors' way."""

import random
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

import torch
from torch import nn

from benchmarks import authors, careful, sides, workload
from benchmarks.contest import Result, Side, contest
from storyqa.model.packing.kernels import use_fast_kernels
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import layered
from storyqa.pipeline.runtime import hardware, tables
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.stages.update import update_features
from storyqa.pipeline.store.workdir import WorkFolder

RESNET_152 = 3, 8, 36, 3

_SCENE_SHARE = 0.3
_SAME_INPUT = ["story.relevant_lines=false", "story.merge_boxes=false"]


def features(folder: Path, settings: Settings, seed: int, rounds: int) -> str:
    device = hardware.devices(settings.runtime)[0]
    frames = 2048 if device.type == "cuda" else 32
    weights = workload.write_resnet(folder / "resnet152.safetensors", RESNET_152)
    settings = layered(settings, [], [f"encoders.image={weights}", "streams.subtitles=false"])
    datasets = [folder / f"frames{number}" for number in range(rounds + 1)]
    for number, root in enumerate(datasets):
        workload.write_dataset(root, 99, seed + number, full_frames=True, most_frames=frames)
    entrants: dict[str, Callable[[], Side]] = {
        "careful": partial(sides.PlainFeatures, careful.Extractor, datasets, settings),
        "storyqa": partial(sides.OurFeatures, datasets, settings),
        "authors": partial(sides.PlainFeatures, authors.Extractor, datasets, settings),
    }
    return _table("Box features", "frames/s", frames, contest(entrants, rounds), device)


def model(folder: Path, settings: Settings, seed: int, rounds: int, training: bool) -> str:
    device = hardware.devices(settings.runtime)[0]
    work, settings = question_shards(folder, settings, seed)
    steps, size = 40 if device.type == "cuda" else 2, settings.train.batch_size
    batches = _batches(
        Split.of(Plan(work, settings), "train"), rounds * steps, size, seed, training
    )
    plan = [batches[-1:], *(batches[n * steps : (n + 1) * steps] for n in range(rounds))]
    variants = {"paper": settings, "story": layered(settings, ["story"], _SAME_INPUT)}
    if hardware.precision(settings.runtime, device, lowered=training) != torch.float32:
        for name, own in list(variants.items()):
            variants[f"{name}, fp32"] = own.updated({"runtime.precision": "fp32"})
    variants["story, with its selection"] = layered(settings, ["story"])
    entrants: dict[str, Callable[[], Side]] = {
        "careful": partial(sides.CarefulModel, work, settings, plan, training),
        **{
            name: partial(sides.OurModel, work, own, plan, training)
            for name, own in variants.items()
        },
        "authors": partial(sides.AuthorsModel, work, settings, plan, training),
    }
    title = "Training" if training else "Evaluation"
    return _table(title, "questions/s", steps * size, contest(entrants, rounds), device)


def question_shards(folder: Path, settings: Settings, seed: int) -> tuple[WorkFolder, Settings]:
    """The vectors have ResNet-152's width, from a far quicker encoder."""
    work, data = WorkFolder(folder / "questions-work"), folder / "questions"
    text, image = folder / "roberta", folder / "wide.safetensors"
    if not data.exists():
        on_gpu = hardware.devices(settings.runtime)[0].type == "cuda"
        workload.write_dataset(data, 70 if on_gpu else 14, seed)
        workload.write_roberta_base(text)
        workload.write_resnet(image, (1, 1, 1, 1))
    encoders = [f"encoders.text={text}", f"encoders.image={image}", "encoders.resnet_size=16"]
    settings = layered(settings, [], encoders)
    update_features(Plan(work, settings, DataSource(work, data)))
    return work, settings


def _batches(split: Split, count: int, size: int, seed: int, shuffled: bool) -> list[list[int]]:
    """Exactly 30% on scenes. In file order, as evaluation has them, those stand together."""
    chance, total = random.Random(seed), count * size
    on_scenes = {n for n, one in enumerate(split.questions()) if one.clip.endswith("_0000")}
    on_shots = set(range(len(split))) - on_scenes
    chosen = chance.choices(sorted(on_scenes), k=round(_SCENE_SHARE * total))
    chosen += chance.choices(sorted(on_shots), k=total - len(chosen))
    if shuffled:
        chance.shuffle(chosen)
    return [chosen[start : start + size] for start in range(0, total, size)]


def _table(
    title: str, unit: str, work: int, results: Mapping[str, Result], device: torch.device
) -> str:
    baseline = results["careful"]
    rows = [[title, "Precision", unit, "Ratio", "Rounds", "Of matmul rate", "Peak GB", "Waiting"]]
    for name, result in results.items():
        seconds, flops, waiting = map(result.total, ("seconds", "flops", "waiting"))
        ratios = [b.seconds / t.seconds for b, t in zip(baseline.turns, result.turns, strict=True)]
        rows.append(
            [
                name,
                result.precision,
                f"{work * len(ratios) / seconds:.2f}",
                f"{baseline.total('seconds') / seconds:.2f}x",
                f"{min(ratios):.1f} to {max(ratios):.1f}" if result is not baseline else "",
                f"{flops / seconds / _matmul_rate(device, result.precision):.0%}" if flops else "",
                f"{result.turns[-1].peak_bytes / 1e9:.1f}",
                f"{waiting / seconds:.1%}" if waiting else "",
            ]
        )
    precisions = sorted({result.precision for result in results.values()})
    rates = ", ".join(f"{p} {_matmul_rate(device, p) / 1e9:,.0f} GFLOP/s" for p in precisions)
    return tables.terminal(rows, [f"Matmul rate: {rates}."])


@cache
@torch.no_grad()
def _matmul_rate(device: torch.device, precision: str) -> float:
    """The best of several large products, by the quickest library at hand."""
    size, dtype = 8192 if device.type == "cuda" else 2048, getattr(torch, precision)
    layers = [nn.Linear(size, size).to(device, dtype) for _ in range(2)]
    use_fast_kernels(layers[0])
    rows, times = torch.randn(size, size, device=device, dtype=dtype), []
    for layer in layers * 8:
        started = time.perf_counter()
        layer(rows)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)
