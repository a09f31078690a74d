"""Finds an NVIDIA card that the installed PyTorch cannot use, and says what would mend that."""

import os
import re
import subprocess
import warnings
from contextlib import suppress
from functools import cache

import torch

_OTHER_BUILD = "install the build of torch and torchvision that pytorch.org lists for {}"


@cache
def unusable_card() -> str:
    """The cause and the remedy, or nothing if there is no such card."""
    with warnings.catch_warnings(action="ignore"):  # torch's own, of the same causes
        if torch.cuda.is_available():
            return _too_old_for_torch()
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1") or not (card := _card()):
        return ""
    name, driver = card
    if not torch.version.cuda:
        return f"This machine has a {name}, but this torch has no CUDA. Install one that has."
    return (
        f"This torch, built for CUDA {torch.version.cuda}, cannot use the {name} with driver "
        f"{driver}. Upgrade the driver (CUDA 13 needs 580), or {_OTHER_BUILD.format('CUDA 12')}."
    )


def _too_old_for_torch() -> str:
    built_for = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(map(int, built_for), default=0)
    major, minor = torch.cuda.get_device_capability()
    if torch.version.hip or 10 * major + minor >= oldest:
        return ""
    return (
        f"The {torch.cuda.get_device_name()} is sm_{major}{minor}, and this torch needs "
        f"sm_{oldest} or later. To use it, {_OTHER_BUILD.format('CUDA 12.6')}."
    )


def _card() -> list[str]:
    """The first one's name and driver."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        if len(fields := listed.stdout.partition("\n")[0].rsplit(", ", 1)) == 2:
            return fields
    return []
