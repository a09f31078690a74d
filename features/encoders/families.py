"""What an encoder's files say of how it is built and read. Nothing heavy is imported."""

import json
import re
import shutil
from pathlib import Path
from typing import Any, Literal

import msgspec

from storyqa.features.faults import UserError
from storyqa.features.files import file_digest, fingerprint

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Family = Literal["torchvision", "timm", "transformers"]

PROMPTS = "config_sentence_transformers.json"
_POOLINGS = {"cls_token": "cls", "mean_tokens": "mean"}  # from older names

_ORIGIN = "_storyqa_origin"  # in a cleaned file: the original's digest, under that of what is left
_NAMES_A_PLACE = re.compile(r"(^|_)(path|file|dir|folder)$")
_TOP_FOLDER = re.compile(r"/[\w.-]{1,255}/")


def image_family(location: Path) -> Family:
    """timm's plain ResNets have torchvision's layers, which storyqa can fuse."""
    config = read_config(location)
    if "model_type" in config:
        return "transformers"
    preprocessing = config.get("pretrained_cfg", config)
    is_plain = (
        re.fullmatch(r"(tv_)?resnet\d+", config.get("architecture", "resnet0"))
        and not config.get("model_args")
        and config.get("global_pool", "avg") == "avg"
        and tuple(preprocessing.get("mean", IMAGENET_MEAN)) == IMAGENET_MEAN
        and tuple(preprocessing.get("std", IMAGENET_STD)) == IMAGENET_STD
    )
    return "torchvision" if is_plain else "timm"


def takes_resnet_size(location: Path) -> bool:
    config = read_config(location)
    return "model_type" not in config and "resnet" in config.get("architecture", "resnet")


def projects_pictures(location: Path) -> bool:
    """CLIP does, into the space of its text tower. SigLIP's head ends there already."""
    return {"vision_config", "projection_dim"} <= read_config(location).keys()


def sentence_reading(folder: Path) -> tuple[str, str]:
    """Its pooling and its texts' prefix. What only sentence-transformers can do is refused."""
    config, prefix = read_config(folder / "1_Pooling"), sentence_prefix(folder)
    older = [k.removeprefix("pooling_mode_") for k in config if "_mode_" in k and config[k]]
    stated = config.get("pooling_mode") or [_POOLINGS.get(one, one) for one in older] or "mean"
    pooling = stated if isinstance(stated, str) else " and ".join(stated)
    modules = {module["path"] for module in read_json(folder / "modules.json", list)}
    if others := modules - {"", "1_Pooling", "2_Normalize"}:
        problem = f"has the module {min(others)}"
    elif pooling not in ("cls", "mean"):
        problem = f"pools by {pooling}"
    elif prefix and not config.get("include_prompt", True):
        problem = "pools without its prompt"
    else:
        return pooling, prefix
    raise UserError(
        f"The model in {folder} {problem}, which storyqa does not support. Set encoders.sentences "
        "to one such as sentence-transformers/all-MiniLM-L6-v2."
    )


def sentence_prefix(folder: Path) -> str:
    """Only its name and its card tell an e5. The card asks for "query: " on texts of one kind."""
    stated, card = read_json(folder / PROMPTS, dict), folder / "README.md"
    if default := stated.get("default_prompt_name"):
        return str(stated["prompts"][default])
    name = folder.parents[1].name if folder.match("models--*/snapshots/*") else folder.name
    is_named = re.search(r"\be5\b(?!.*instruct)", name, re.IGNORECASE)
    is_described = card.is_file() and b'prefix "query: " and "passage: "' in card.read_bytes()
    return "query: " if is_named or is_described else ""


def config_path(location: Path) -> Path | None:
    """A file that kept its name from the hub is described by the config.json beside it."""
    if location.name in ("model.safetensors", "pytorch_model.bin"):
        location = location.parent
    return path if (path := location / "config.json").is_file() else None


def read_config(location: Path) -> dict[str, Any]:
    return read_json(path, dict) if (path := config_path(location)) else {}


def read_json(path: Path, kind: type) -> Any:
    """An absent file is an empty one."""
    if not path.is_file():
        return kind()
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UserError(f"{path} is damaged ({error}). Download the model again.") from None


def copy_without_paths(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    described = _description(Path(source))
    if (cleaned := without_paths(described)) != described:
        cleaned[_ORIGIN] = {fingerprint(cleaned): file_digest(source)}
        Path(target).write_text(json.dumps(cleaned, indent=2))


def original_digest(path: str | Path) -> str:
    """A cleaned copy has its original's digest, unless it was edited since."""
    described = _description(Path(path))
    origin: dict[str, str] = described.pop(_ORIGIN, {})
    return origin.get(fingerprint(described)) or file_digest(path)


def without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_paths(one) for key, one in value.items() if not _is_path(one, key)}
    if isinstance(value, list):
        return [without_paths(one) for one in value if not _is_path(one)]
    return value


def _is_path(value: object, key: str = "") -> bool:
    if not isinstance(value, str):
        return False
    top = _TOP_FOLDER.match(value)  # a detector's label may be "/m/01g317"
    return bool(_NAMES_A_PLACE.search(key) or (top and Path(top[0]).is_dir()))


def _description(path: Path) -> dict[str, Any]:
    """A vocabulary is none: its words may look like paths."""
    return read_json(path, dict) if path.match("*config*.json") else {}
