"""Spreads work on frames over cores, GPUs or a Dask cluster.

Workers only compute. The process that holds the work folder's lock writes every shard, so a worker
may be killed at any moment, and needs no access to that folder.
"""

import itertools
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import torch

from storyqa.features.encoders.precision import dtype_name
from storyqa.features.faults import UserError
from storyqa.features.media.frames import shot_of
from storyqa.features.records import Frame
from storyqa.model.packing.kernels import use_fast_kernels
from storyqa.pipeline.config import RuntimeSettings
from storyqa.pipeline.runtime import hardware
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.stages.encoders import EncoderSpec
from storyqa.pipeline.stages.reuse import ShotStage
from storyqa.pipeline.stages.stage import Job

_Done = tuple[str, list[Any]]  # the encoder's precision, and its results
_Work = Callable[[Sequence[Frame]], _Done]
_Results = Generator[_Done]

_FRAMES_IN_A_TASK = {"cpu": 32, "cuda": 384}

_loading = threading.Lock()  # without it, each thread loads a copy
_turns = itertools.count()


class _Encoder(NamedTuple):
    """All that a worker on another machine needs in order to load the same encoder."""

    spec: EncoderSpec
    location: Path
    digest: str
    size: int
    runtime: RuntimeSettings

    @classmethod
    def of(cls, spec: EncoderSpec, job: Job) -> _Encoder:
        location, identity = job.encoders.location(spec), job.encoders.identity(spec)
        size = spec.size(job.settings.encoders)
        return cls(spec, location, identity.digest, size, job.settings.runtime)


def load_encoder(spec: EncoderSpec, job: Job) -> Any:
    """Raises if the encoder cannot be had, or cannot work."""
    encoder = _Encoder.of(spec, job)
    return _load(encoder, hardware.chosen_device(encoder.runtime))


def apply_to_frames(stage: ShotStage, job: Job, frames: Sequence[Frame]) -> Iterator[Any]:
    """The result of the stage's encoder for each frame, in order."""
    encoder = _Encoder.of(stage.encoder, job)
    runtime = encoder.runtime
    size = _FRAMES_IN_A_TASK[hardware.chosen_device(runtime).type] // stage.frame_cost or 1
    # Several tasks to a core even in a small job, so that the cores finish together.
    size = min(size, max(1, size // 8, len(frames) // (4 * hardware.cores(runtime))))
    tasks = _tasks(frames, size)
    work = partial(_apply, encoder, job.source.root, **stage.options)
    spread = _on_cluster if runtime.cluster else _in_threads
    with (
        progress_bar(stage.label, len(frames), stage.unit) as bar,
        closing(spread(work, tasks, runtime)) as results,
    ):
        for precision, own in results:
            job.precisions[stage.name].add(precision)
            bar.update(len(own))
            yield from own


def _tasks(frames: Sequence[Frame], size: int) -> list[list[Frame]]:
    """A video's shot stays in one task, so that the same frames count as stills in any job."""
    tasks: list[list[Frame]] = []
    for _, shot in itertools.groupby(frames, key=shot_of):
        if not tasks or len(tasks[-1]) >= size:
            tasks.append([])
        tasks[-1] += shot
    return tasks


def _in_threads(work: _Work, tasks: list[list[Frame]], runtime: RuntimeSettings) -> _Results:
    """Decoding and torch both release the GIL, and threads share one copy of the weights."""
    cores = hardware.cores(runtime)
    jobs, threads_before = min(cores, len(tasks)), torch.get_num_threads()
    # OpenMP counts for each thread apart, and oneDNN's operators would take every core in each.
    pool = ThreadPoolExecutor(jobs, initializer=torch.set_num_threads, initargs=(cores // jobs,))
    try:
        yield from pool.map(work, tasks)
    finally:
        pool.shutdown(cancel_futures=True)  # Python aborts if it exits with a thread inside torch
        torch.set_num_threads(threads_before)


def _on_cluster(work: _Work, tasks: list[list[Frame]], runtime: RuntimeSettings) -> _Results:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UserError("runtime.cluster needs Dask. Install storyqa's `dask` extra.") from None
    try:
        client = Client(runtime.cluster, timeout=15)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {runtime.cluster}: {error}") from None
    with client, joblib.parallel_config("dask"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="joblib")  # of tasks that an error left undone
        parallel = joblib.Parallel(n_jobs=-1, return_as="generator", batch_size=1)
        try:
            yield from parallel(joblib.delayed(work)(frames) for frames in tasks)
        except KilledWorker as error:
            advice = "Workers keep dying on one task. Give them more memory."
            raise UserError(f"{advice} {error}") from None


def _apply(encoder: _Encoder, root: Path, frames: Sequence[Frame], **options: Any) -> _Done:
    with _loading:
        devices = hardware.devices(encoder.runtime)
        loaded = _load(encoder, devices[next(_turns) % len(devices)])
    with hardware.explaining_memory("runtime.gpu_pictures, or runtime.jobs"):
        return dtype_name(loaded.dtype), loaded(root, frames, **options)


@lru_cache(maxsize=16)
def _load(encoder: _Encoder, device: torch.device) -> Any:
    dtype = hardware.precision(encoder.runtime, device, lowered=encoder.spec.tolerates_bf16)
    loaded = encoder.spec.load(encoder.location, encoder.size, device, dtype)
    if network := getattr(loaded, "network", None):
        use_fast_kernels(network)
    if hasattr(loaded, "gpu_batch_size"):
        loaded.gpu_batch_size = encoder.runtime.gpu_pictures
    return loaded


def release_encoders() -> None:
    """Gives their memory back before training."""
    _load.cache_clear()
