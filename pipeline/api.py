"""storyqa's shards and trained runs, for a training loop of your own. See docs/extending.md.

model = load_run("work/runs/default")
split = load_split("work", "val", model=model)
for batch in DataLoader(split, batch_size=8, collate_fn=split.collate):
    scores = model(batch.inputs)
"""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import Dataset

from storyqa.features.encoders.pretrained import Tokenizer
from storyqa.features.faults import UserError
from storyqa.features.files import Pathlike
from storyqa.features.records import SPLITS
from storyqa.model.packing.padded import PaddedBatch, PaddedCollator
from storyqa.model.scorer import Scorer, Standardise
from storyqa.pipeline.config import Settings
from storyqa.pipeline.layers import layered, named_by_the_user
from storyqa.pipeline.models.construction import load_model
from storyqa.pipeline.scoring.loader import Collate, MicroBatch, collate_items
from storyqa.pipeline.stages.examples import Item
from storyqa.pipeline.stages.plan import Plan
from storyqa.pipeline.stages.splits import Split
from storyqa.pipeline.stages.table.text import TOKENS
from storyqa.pipeline.stages.update import require_fresh
from storyqa.pipeline.store.checkpoint import ModelConfig
from storyqa.pipeline.store.runs import Run
from storyqa.pipeline.store.workdir import WorkFolder

__all__ = [
    "MicroBatch",
    "ModelConfig",
    "PaddedBatch",
    "Scorer",
    "SplitDataset",
    "Standardise",
    "UserError",
    "load_run",
    "load_split",
]


# The settings and the encoders' digests of each model that `load_run` has given out.
_trained_with: WeakKeyDictionary[Scorer, tuple[Settings, dict[str, str]]] = WeakKeyDictionary()


class SplitDataset(Dataset[Item]):
    """Each item is a question with its example. Pass `collate` to the DataLoader."""

    def __init__(self, plan: Plan, name: str, collate: Collate | None) -> None:
        self._split = Split.of(plan, name)
        self.box_width: int = next((rows.shape[1] for rows in self._split.box_vectors()), 1)
        self.collate = partial(
            collate_items, collate or PaddedCollator(plan.settings.model, self.box_width)
        )
        self._encoders = plan.encoders

    @property
    def vocabulary_size(self) -> int:
        return int(Tokenizer(self._encoders.location(TOKENS.encoder)).size)

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> Item:
        return self._split[index]


def load_split(
    work: Pathlike,
    split: str = "train",
    *,
    model: Scorer | None = None,
    config: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> SplitDataset:
    """Its batches are `PaddedBatch`es, or those of `model`, which is one from `load_run`.

    `config` and `settings` are layered as CONFIG and SET are. Stale shards are refused.
    """
    if split not in SPLITS:
        raise UserError(f"There is no split {split!r}. Use {', '.join(SPLITS)}.")
    if model and model not in _trained_with:
        raise UserError("`model` must come from load_run. For any other, leave it out.")
    folder = WorkFolder(Path(work).expanduser())
    base, pinned = _trained_with[model] if model else (folder.manifest().settings, {})
    presets = [config] if isinstance(config, str) else config
    plan = Plan(
        folder, named_by_the_user(layered(base, presets), settings or {}, "settings"), pinned=pinned
    )
    require_fresh(plan if model else plan.switch_off_absent_streams(), bool(model))
    return SplitDataset(plan, split, model.collate if model else None)


def load_run(run: Pathlike, *, kind: str = "") -> Scorer:
    """The best checkpoint of a run's folder or an export, on the CPU and in evaluation mode.

    A model of your own is imported only if `kind` names it, as `module:Class`.
    """
    folder = Run(Path(run).expanduser())
    checkpoint = folder.best_checkpoint()
    settings = folder.settings(checkpoint)
    if kind not in ("", settings.model.kind):
        raise UserError(f"The model in {run} is {settings.model.kind}, not {kind}.")
    settings = named_by_the_user(settings, {"model.kind": kind} if kind else {}, "kind")
    model = load_model(checkpoint, settings)
    _trained_with[model] = settings, checkpoint.config.encoders
    return model
