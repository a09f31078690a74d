"""Finds a pretrained model's files: at a local path, in the hub's cache, or on the hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
                return main + [path for name in self.companions for path in location.glob(name)]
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


def is_resnet(location: Path) -> bool:
    """timm's files, and bare weights, have no `model_type`; those of `transformers` do."""
    config = location / "config.json"
    return not config.is_file() or b'"model_type"' not in config.read_bytes()


def find_offline(name: str, part: Part) -> Path | None:
    """The model's file or folder, if it is on this machine."""
    location = Path(name).expanduser()
    if not location.exists():
        from huggingface_hub import try_to_load_from_cache

        with suppress(ValueError):  # a name that no hub model can have
            if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
                location = Path(config).parent
    return location if part.files(location) else None


def fetch(name: str, part: Part, setting: str) -> Path:
    """The model's file or folder, downloaded if need be. There is no fallback to other weights."""
    if found := find_offline(name, part):
        return found
    cause = f"the folder has none of {', '.join(part.alternatives)}"
    if not Path(name).expanduser().exists():
        from huggingface_hub import snapshot_download

        try:
            for pattern in part.alternatives:
                snapshot_download(name, allow_patterns=[pattern, "config.json", *part.companions])
                if found := find_offline(name, part):
                    return found
        except Exception as error:  # the hub's client has no common base for its errors
            cause = f"there is no such path, and the hub says: {str(error).strip().splitlines()[0]}"
    raise UserError(
        f"Cannot get the {part.name} of {name!r}: {cause}\n"
        f"Check the name, or download the model elsewhere (`hf download NAME --local-dir FOLDER`) "
        f"and pass its path: SET={setting}=FOLDER. A ResNet may be a .safetensors or .pth file."
    )
