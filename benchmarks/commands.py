"""Everything else that users wait for, timed as whole commands on a dataset of any size."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import workload
from benchmarks.contest import peak_bytes
from storyqa.features.datasets import dramaqa
from storyqa.pipeline.runtime import tables
from storyqa.pipeline.runtime.progress import say

_ROOT = Path(__file__).parents[1]
_IMPORTED = (
    "import sys; from storyqa.pipeline.store.workdir import WorkFolder;"
    "from storyqa.pipeline.stages.update import update_features;"
    "from storyqa.pipeline.stages.plan import Plan;"
    "work = WorkFolder(sys.argv[1]); update_features(Plan(work, work.manifest().settings))"
)


def commands(folder: Path, scale: float, seed: int, sets: Sequence[str]) -> str:
    """`scale` 1 is DramaQA's size. The frames and the image encoder are tiny; RoBERTa is not."""
    data, work = folder / f"data-{scale}", folder / f"work-{scale}"
    text, image = folder / "roberta", folder / "tiny"
    workload.write_dataset(data, max(7, round(scale * workload.DRAMAQA_SCENES)), seed)
    # In another process: a child's peak memory is never less than its parent's was.
    _measure([sys.executable, "-m", __name__, text, image])
    encoders = [f"encoders.text={text}", f"encoders.image={image}"]
    rows = [[f"At {scale:g} times DramaQA", "Seconds", "CPU seconds", "Peak GB"]]

    def run(label: str, command: Sequence[object]) -> None:
        seconds, usage = _measure(command)
        busy, peak = usage.ru_utime + usage.ru_stime, peak_bytes(usage)
        rows.append([label, f"{seconds:.1f}", f"{busy:.1f}", f"{peak / 1e9:.2f}"])
        say("  ".join(rows[-1]))

    def storyqa(*words: object, own: Sequence[str] = ()) -> list[object]:
        options = [part for assignment in (*sets, *own) for part in ("--set", assignment)]
        return [sys.executable, "-m", "storyqa.pipeline", *words, "--work", work, *options]

    run("--help", [sys.executable, "-m", "storyqa.pipeline", "--help"])
    run("index stage", storyqa("features", "--stage", "index", "--data", data, own=encoders))
    run("tokens stage", storyqa("features", "--stage", "tokens"))
    run("boxes stage, with a tiny encoder", storyqa("features", "--stage", "boxes"))
    run("nothing to do: make features", ["make", "-C", _ROOT, "features", f"WORK={work}"])
    run("nothing to do: storyqa features", storyqa("features"))
    run("nothing to do: update_features()", [sys.executable, "-c", _IMPORTED, work])
    run("status", storyqa("status"))
    script = json.loads((data / dramaqa.SCRIPT).read_text())
    next(iter(script.values()))["contained_subs"][0]["utter"] = "w1 w2 w3"
    (data / dramaqa.SCRIPT).write_text(json.dumps(script))
    run("features, after editing one subtitle", storyqa("features"))
    if scale <= 1:
        run("audit", storyqa("audit"))
    one_step = ["train.max_steps=1", "train.batch_size=1", "subset.val=1"]
    run("train: start-up, a step and 3 checkpoints", storyqa("train", own=one_step))
    log = (work / "runs/default/log.jsonl").read_text().splitlines()
    stepped, validated = (json.loads(line)["seconds"] for line in log)
    rows.append(
        ["  of which the checkpoint with Adam's state", f"{validated - stepped:.1f}", "", ""]
    )
    return tables.terminal(rows)


def _measure(command: Sequence[object]) -> tuple[float, resource.struct_rusage]:
    started = time.perf_counter()
    words = list(map(str, command))
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(output.decode())
    return time.perf_counter() - started, usage


if __name__ == "__main__":
    workload.write_roberta_base(Path(sys.argv[1]))
    workload.write_tiny_image_encoder(Path(sys.argv[2]))
