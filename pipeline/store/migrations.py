"""All that reads what an earlier release wrote. A migration brings it up to date, in place."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from storyqa.features.files import fingerprint
from storyqa.features.shards import DamagedShardError, Shard
from storyqa.pipeline.config import LOCAL, Settings, set_key

Json = dict[str, Any]

# A shard's header may lack these inputs, and is not stale for that.
LATER_INPUTS = ("the questions' spans",)

_CONTENTS = ("questions", "subtitles or meta", "boxes", "frames")


def migrate_manifest(stored: Json, shards: Path) -> None:
    """Release 0.1 kept one encoder of each kind, and one set of each stage, without its key."""
    if "homes" in stored:
        return
    settings = msgspec.convert(stored.get("settings", {}), Settings)
    stored["identities"] = [
        {**identity, "kind": kind, "size": settings.encoders.resnet_size if kind == "image" else 0}
        for kind, identity in stored.get("encoders", {}).items()
    ]
    stored["homes"] = homes = {}
    for path in sorted(shards.glob("*/[0-9][0-9].h5")):
        if path.parent.name not in homes and not path.parent.suffix:
            with suppress(DamagedShardError), Shard(path) as shard:
                made_with = {k: v for k, v in shard.header.inputs.items() if k not in _CONTENTS}
                homes[path.parent.name] = set_key(settings.data, made_with)


def migrate_run(stored: Json) -> None:
    """Release 0.1 did not list a run's feature sets."""
    if stored.get("sets") is None:
        stored["sets"] = []
        _keep_first_ranking(stored["settings"])


def migrate_checkpoint(header: dict[str, str]) -> None:
    """Format 1 held local paths, and no checksums."""
    stored = msgspec.json.decode(header["storyqa"])
    if stored["format"] != 1 or "checksum" in header:
        return
    config = stored["blueprint"]
    config["word_source"] = re.sub(r"(?<=table of )/(?:.*/)?", LOCAL, config.get("word_source", ""))
    _keep_first_ranking(config["settings"])
    header["storyqa"] = msgspec.json.encode(stored).decode()
    header["checksum"] = fingerprint(header["storyqa"])


def predates_digests(checkpoint_id: str) -> bool:
    """Release 0.1's results name no checkpoint. They are never current, but their controls hold."""
    return not checkpoint_id


def _keep_first_ranking(settings: Json) -> None:
    """Release 0.1 ranked only the moments that it kept, and its story models learned that."""
    story = settings["story"]
    story["whole_clip_order"] = not (story["time"] or story["characters"])
