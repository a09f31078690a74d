"""A dataset with its work folder, driven through the real command line."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from click.testing import CliRunner

from storyqa.features.datasets import dramaqa
from storyqa.features.shards import Shard
from storyqa.pipeline.cli import storyqa
from storyqa.pipeline.layers import layered
from storyqa.pipeline.store.workdir import WorkFolder


def invoke(*arguments):
    """Any exception but an exit is raised, so a passing test has seen no traceback."""
    return CliRunner().invoke(storyqa, list(map(str, arguments)), catch_exceptions=False)


@dataclass
class Project:
    data: Path
    work: Path
    config: Path

    def arguments(self, *words):
        """A word such as train.epochs=2 stands for --set train.epochs=2."""
        words = [str(word) for word in words]
        spelled = [part for word in words for part in (["--set"] * ("=" in word) + [word])]
        # Exact results are promised on a CPU; the GPU's tests name their device, which wins.
        return [spelled[0], "--set", "runtime.device=cpu", *spelled[1:], "--work", str(self.work)]

    def run(self, *words):
        result = invoke(*self.arguments(*words, "--json"))
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def prints(self, *words):
        result = invoke(*self.arguments(*words))
        assert result.exit_code == 0, result.output
        return result.stdout

    def fails(self, *words):
        result = invoke(*self.arguments(*words))
        assert result.exit_code == 1, result.output
        return result.stderr

    def start(self, *words, launcher=(), program=("-m", "storyqa.pipeline"), **options):
        command = [sys.executable, *launcher, *program, *self.arguments(*words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, text=True, **pipes, **options)

    def build(self, *words):
        return self.run("features", "--data", self.data, "--config", self.config, *words)

    def settings(self, *sets, configs=()):
        return layered(WorkFolder(self.work).manifest().settings, configs, sets)

    def path(self, name):
        if name in ("train", "val", "test"):
            return self.data / dramaqa.QUESTIONS / dramaqa.QUESTION_FILE.format(name)
        return self.data / {"script": dramaqa.SCRIPT, "visual": dramaqa.VISUAL}[name]

    @contextmanager
    def editing(self, name):
        content = json.loads(self.path(name).read_text())
        yield content
        self.path(name).write_text(json.dumps(content))

    def frames(self):
        return sorted(self.data.rglob("*.jpg"))

    def shards(self, stage):
        return sorted((self.work / "shards" / stage).glob("*.h5"))

    def results(self, run="default", split="val"):
        lines = (self.work / "runs" / run / split / "predictions.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]


def assert_same_shards(one, other):
    for stage in ("tokens", "boxes"):
        assert [p.name for p in one.shards(stage)] == [p.name for p in other.shards(stage)]
        for paths in zip(one.shards(stage), other.shards(stage), strict=True):
            with Shard(paths[0]) as first, Shard(paths[1]) as second:
                assert (first.header, list(first)) == (second.header, list(second))
                for key in first:
                    assert first.notes(key, object) == second.notes(key, object)
                    np.testing.assert_allclose(first.rows(key), second.rows(key), 1e-3, 1e-4)


def write_video(path, pictures, rate=5, codec="mpeg4", first=0, rotation=0, options=None):
    """`first` is the first frame's timestamp, in frames."""
    with av.open(str(path), "w", options=options) as container:
        height, width = pictures[0].shape[:2]
        stream = container.add_stream(codec, rate, width=width, height=height)
        stream.codec_context.pix_fmt, stream.codec_context.bit_rate = "yuv420p", 2_000_000
        if rotation:
            stream.set_display_rotation(rotation)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = first + number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def plain_pictures(count, colour=None):
    """Without a colour, picture n has the brightness 2n."""
    return [
        np.full((48, 64, 3), 2 * n if colour is None else colour, np.uint8) for n in range(count)
    ]


def zero_out(path):
    """4 kB in the middle, as a failing disk might."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    path.write_bytes(content)
