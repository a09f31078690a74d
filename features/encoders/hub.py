"""Finds a pretrained model's files: at a local path, in the hub's cache, or on the hub."""

import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from storyqa.features.encoders.families import PROMPTS
from storyqa.features.faults import UserError


class Part(NamedTuple):
    """The files that make up one part of a model, as glob patterns."""

    name: str
    alternatives: Sequence[str]  # one of these is needed; the first that exists is used
    companions: Sequence[str]

    def files(self, location: Path) -> list[Path]:
        if location.is_file():
            return [location]
        for pattern in self.alternatives:
            if main := sorted(location.glob(pattern)):
                return main + [p for name in self.companions for p in sorted(location.glob(name))]
        return []


WEIGHTS = Part(
    "weights",
    ["model.safetensors", "model-*.safetensors", "pytorch_model.bin"],
    ["config.json", "preprocessor_config.json", "model.safetensors.index.json"],
)
TOKENIZER = Part(
    "tokenizer",
    ["tokenizer.json", "vocab.*", "*.model"],
    ["merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"],
)
TEXT_MODEL = Part(
    "weights and tokenizer",
    WEIGHTS.alternatives,
    [*WEIGHTS.companions, *TOKENIZER.alternatives, *TOKENIZER.companions, "1_Pooling/config.json"],
)
SPEECH_MODEL = TEXT_MODEL._replace(companions=[*TEXT_MODEL.companions, "generation_config.json"])
VIEWER_MODEL = SPEECH_MODEL._replace(
    companions=[
        *SPEECH_MODEL.companions,
        "processor_config.json",
        "video_preprocessor_config.json",
        "chat_template.*",
    ]
)

# They may say how a model is read. They are no part of its digest, and older downloads lack them.
_LAYOUT = ["modules.json", PROMPTS]
_PATIENCE = 20.0  # seconds; the hub's client would wait for ever
_LONGEST_TIMEOUT = 86_400  # seconds; one of many weeks, meant as "never", overflows its sockets

_announced: set[tuple[str, str]] = set()


def find_offline(name: str, part: Part) -> Path | None:
    """The model's file or folder, if all of `part` is on this machine."""
    location = Path(name).expanduser()
    if location.exists():
        return location if part.files(location) else None
    from huggingface_hub.errors import LocalEntryNotFoundError

    with suppress(LocalEntryNotFoundError, ValueError):  # absent, unfinished, or no hub name
        return _snapshot(name, part, offline=True)
    return None


def fetch(name: str, part: Part, setting: str) -> Path:
    """The model's file or folder, downloaded if need be. There is no fallback to other weights."""
    if found := find_offline(name, part):
        return found
    cause = f"the folder has none of {', '.join(part.alternatives)}"
    if not Path(name).expanduser().exists():
        announce_downloads([(name, part)])
        try:
            _reach_hub(name)
            if found := _snapshot(name, part, offline=False):
                return found
        except Exception as error:  # the hub's client has no common base for its errors
            answer = " ".join(str(error).split())
            cause = f"there is no such path, and asking the hub gave: {answer}"
    raise UserError(
        f"Cannot get the {part.name} of {name!r}: {cause}\n"
        "Check the name and the network, and for a gated model log in (`hf auth login`). "
        "Or download the model elsewhere (`hf download NAME --local-dir FOLDER`) "
        f"and pass its path: SET={setting}=FOLDER. A ResNet may be a .safetensors or .pth file."
    )


def announce_downloads(models: Iterable[tuple[str, Part]]) -> None:
    """Says which of these are not on this machine, and how large they are. Each is said once."""
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for name, part in models:
        if (name, part.name) in _announced or Path(name).exists() or find_offline(name, part):
            continue
        _announced.add((name, part.name))
        waiting = f"Still waiting for Hugging Face to answer about {name}. Check the network."
        reminder = threading.Timer(_PATIENCE / 2, tqdm.write, [waiting, sys.stderr])
        with suppress(Exception), ExitStack() as stack:  # `fetch` explains why it cannot be had
            stack.callback(reminder.cancel)
            reminder.start()
            sizes[name] |= _missing_files(name, part)
    totals = {name: sum(files.values()) / 1e6 for name, files in sizes.items() if files}
    if listed := [f"{name} ({size:,.0f} MB)" for name, size in totals.items() if size >= 1]:
        total = f"{sum(totals.values()):,.0f} MB"
        tqdm.write(f"Downloading {total} from Hugging Face, once: {', '.join(listed)}.", sys.stderr)


def _reach_hub(name: str) -> None:
    from huggingface_hub import HfApi

    HfApi().model_info(name.partition("@")[0], timeout=_PATIENCE)


def _missing_files(name: str, part: Part) -> dict[str, int]:
    from huggingface_hub.utils.tqdm import disable_progress_bars

    _reach_hub(name)
    for pattern in part.alternatives:
        with disable_progress_bars():
            files = _download(name, [pattern, *part.companions, *_LAYOUT], dry_run=True)
        if any(fnmatch(file.filename, pattern) for file in files):
            return {file.filename: file.file_size for file in files if file.will_download}
    return {}


def _snapshot(name: str, part: Part, offline: bool) -> Path | None:
    others = part.companions if offline else [*part.companions, *_LAYOUT]
    for pattern in part.alternatives:
        folder = Path(_download(name, [pattern, *others], local_files_only=offline))
        if any(folder.glob(pattern)):
            return folder
    return None


def _download(name: str, patterns: Sequence[str], **options: Any) -> Any:
    """`name` is OWNER/MODEL, or OWNER/MODEL@REVISION for one branch, tag or commit."""
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)
    repository, _, revision = name.partition("@")
    files = ["config.json", *patterns]
    return snapshot_download(repository, revision=revision or None, allow_patterns=files, **options)
