"""Each stage's time for a minute of video, for the paper's model and the ready one."""

import shutil
import time
from pathlib import Path

import av
import numpy as np

from benchmarks import workload
from benchmarks.ratios import RESNET_152
from storyqa.features.media.video import probe, sample_video
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import layered
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.stages.index import DataSource
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.update import update_features
from storyqa.pipeline.store.workdir import WorkFolder


def footage(folder: Path, settings: Settings, seed: int, video: Path | None) -> str:
    """The generated video is silent and shows nobody, so its boxes are whole frames."""
    (data := folder / "footage").mkdir()
    name = f"film{video.suffix if video else '.mp4'}"
    if video:
        shutil.copy(video, data / name)
    else:
        _write_video(data / name, seed)
    (data / "questions.csv").write_text("video,question,option_a,option_b\nfilm,Who?,Ann,Bo\n")
    weights = workload.write_resnet(folder / "footage.safetensors", RESNET_152)
    paper = layered(settings, [], [f"encoders.image={weights}", "streams.subtitles=false"])
    seconds, rate = probe(data, name).end, settings.data.samples_per_second
    rows = [["A minute of video", "Seconds"]]

    def note(label: str, started: float) -> None:
        rows.append([label, f"{(time.perf_counter() - started) * 60 / seconds:.1f}"])

    for preset, own in (("paper", paper), ("ready", layered(settings, ["ready"]))):
        work = WorkFolder(folder / f"footage-{preset}")
        plan = Plan(work, own, DataSource(work, data)).switch_off_absent_streams()
        for stage in plan.stages:
            if stage.name == "boxes" and not video:
                own = own.updated({"data.boxes": "frame"})
            if stage.encoder:  # loading is no part of a minute's cost
                plan.load(stage.encoder)
                plan.source.stamps.save()
            started = time.perf_counter()
            update_features(Plan(work, own, DataSource(work, data)), [stage.name])
            note(f"{preset}: {stage.name}", started)
    started = time.perf_counter()
    for _ in sample_video(data, name, np.arange(0, seconds, 1 / rate).tolist()):
        pass
    note("decoding alone, on one core", started)
    return tables.terminal(rows, [f"{seconds:.0f} s of video, sampled {rate:g} times a second."])


def _write_video(path: Path, seed: int) -> None:
    """A minute of a slow pan, at 720p and 25 frames a second."""
    scenery = np.asarray(workload.picture(np.random.default_rng(seed), (1280 + 1500, 720)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", 25, {"preset": "ultrafast"}, width=1280, height=720
        )
        for left in range(1500):
            picture = np.ascontiguousarray(scenery[:, left : left + 1280])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
