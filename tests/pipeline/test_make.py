import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def command(*words):
    dry_run = ["make", "-n", "--no-print-directory", "-o", ".venv/.installed", *words]
    alone = {"PATH": os.environ["PATH"]}  # without the variables of a `make test` around it
    return shlex.split(subprocess.check_output(dry_run, cwd=ROOT, env=alone, text=True))


def test_values_reach_the_command_as_text():
    folder = "my data/it's $(shell exit 1); `x`"
    assert command("features", f"DATA={folder}", "CONFIG=small story", "SET=a.b=[1,2]")[1:] == [
        *("features", "--config", "small", "--config", "story"),
        *("--set", "a.b=[1,2]", "--data", folder),
    ]


def test_several_processes_start_through_torchrun():
    assert command("test-eval", "NPROC=2", "RUN=x") == shlex.split(
        ".venv/bin/torchrun --nproc-per-node 2 --standalone -m -- storyqa.pipeline "
        "eval --split test --run x"
    )
