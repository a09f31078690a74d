"""Spreads work on frames over cores, GPUs or a Dask cluster, through joblib.

Workers only compute. The process that holds the work folder's lock writes every shard, so a worker
may be killed at any moment, and needs no access to that folder.
"""

import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import torch

from storyqa.features.faults import UserError
from storyqa.features.records import Frame
from storyqa.pipeline import hardware
from storyqa.pipeline.config import RuntimeSettings
from storyqa.pipeline.progress import progress_bar
from storyqa.pipeline.stages.sources import Sources

_FRAMES_IN_A_TASK = {"cpu": 32, "cuda": 384}

_loading = threading.Lock()  # without it, each thread loads a copy
_turns = itertools.count()


class _Encoder(NamedTuple):
    """All that a worker on another machine needs in order to load the same encoder."""

    kind: str
    name: str
    digest: str
    resnet_size: int
    runtime: RuntimeSettings

    @classmethod
    def of(cls, kind: str, sources: Sources) -> "_Encoder":
        location, settings = sources.location(kind), sources.settings
        digest = sources.identity(kind).digest
        return cls(kind, str(location), digest, settings.encoders.resnet_size, settings.runtime)


def load_encoder(kind: str, sources: Sources) -> None:
    """Raises if the encoder cannot be had, or cannot work."""
    if kind == "text":
        from storyqa.features.encoders.tokenizer import Tokenizer

        Tokenizer(sources.location(kind))
    else:
        encoder = _Encoder.of(kind, sources)
        _load(encoder, hardware.devices(encoder.runtime)[0])


def apply_to_frames(kind: str, sources: Sources, frames: Sequence[Frame]) -> Iterator[Any]:
    """The image encoder's or the detector's result for each frame, in order."""
    if not frames:
        return
    encoder = _Encoder.of(kind, sources)
    runtime = encoder.runtime
    size = _FRAMES_IN_A_TASK[hardware.devices(runtime)[0].type]
    if kind == "detector":
        size //= 4  # a frame costs the detector as much as a dozen crops cost the encoder
    # Several tasks to a core even in a small job, so that the cores finish together.
    size = min(size, max(size // 8, len(frames) // (4 * hardware.cores(runtime))))
    tasks = [frames[start : start + size] for start in range(0, len(frames), size)]
    work = partial(_apply, encoder, sources.root)
    spread = _on_cluster if runtime.cluster else _in_threads
    label = "Finding people" if kind == "detector" else "Encoding boxes"
    with progress_bar(label, len(frames), "frame") as bar, spread(work, tasks, runtime) as results:
        for result in results:
            bar.update(len(result))
            yield from result


_Work = Callable[[Sequence[Frame]], list[Any]]


@contextmanager
def _in_threads(
    work: _Work, tasks: Sequence[Sequence[Frame]], runtime: RuntimeSettings
) -> Iterator[Iterator[list[Any]]]:
    """Decoding and torch both release the GIL, and threads share one copy of the weights."""
    cores = hardware.cores(runtime)
    jobs, threads_before = min(cores, len(tasks)), torch.get_num_threads()
    running, abandoned = threading.Semaphore(jobs), threading.Event()

    def unless_abandoned(frames: Sequence[Frame]) -> list[Any]:
        with running:
            return [] if abandoned.is_set() else work(frames)

    torch.set_num_threads(cores // jobs)
    try:
        with _parallel(unless_abandoned, tasks, n_jobs=jobs, backend="threading") as results:
            yield results
    finally:
        # Python aborts if it exits while a thread is inside torch.
        abandoned.set()
        for _ in range(jobs):
            running.acquire()
        running.release(jobs)
        torch.set_num_threads(threads_before)


@contextmanager
def _on_cluster(
    work: _Work, tasks: Sequence[Sequence[Frame]], runtime: RuntimeSettings
) -> Iterator[Iterator[list[Any]]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UserError("runtime.cluster needs Dask. Install storyqa's `dask` extra.") from None
    try:
        client = Client(runtime.cluster, timeout=15)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {runtime.cluster}: {error}") from None
    with client, _parallel(work, tasks, n_jobs=-1, backend="dask") as results:
        try:
            yield results
        except KilledWorker as error:
            raise UserError(
                f"Workers keep dying on one task. Give them more memory. {error}"
            ) from None


@contextmanager
def _parallel(
    work: _Work, tasks: Sequence[Sequence[Frame]], **options: Any
) -> Iterator[Iterator[list[Any]]]:
    with (
        joblib.parallel_config(**options),
        joblib.Parallel(return_as="generator", batch_size=1) as parallel,
    ):
        results = parallel(joblib.delayed(work)(frames) for frames in tasks)
        try:
            yield results
        finally:
            with warnings.catch_warnings(action="ignore"):  # of tasks that an error left undone
                results.close()


def _apply(encoder: _Encoder, root: Path, frames: Sequence[Frame]) -> list[Any]:
    hardware.reuse_freed_memory()
    with _loading:
        devices = hardware.devices(encoder.runtime)
        loaded = _load(encoder, devices[next(_turns) % len(devices)])
    results: list[Any] = loaded(root, frames)
    return results


@lru_cache(maxsize=16)
def _load(encoder: _Encoder, device: torch.device) -> Any:
    if encoder.kind == "detector":
        from storyqa.features.encoders.detector import PersonDetector

        return PersonDetector(Path(encoder.name), device)
    from storyqa.features.encoders.image import ImageEncoder

    dtype = hardware.precision(encoder.runtime, device, training=False)
    return ImageEncoder(Path(encoder.name), encoder.resnet_size, device, dtype)


def release_encoders() -> None:
    """Gives their memory back before training."""
    _load.cache_clear()
