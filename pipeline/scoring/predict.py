"""Runs a model over questions. Validation, evaluation, the report and `ask` come here."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import torch
from torch import Tensor

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.records import Question
from storyqa.model.example import Evidence, Example
from storyqa.model.scorer import Scorer
from storyqa.pipeline.config import RuntimeSettings, Settings
from storyqa.pipeline.runtime import hardware
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.runtime.world import World
from storyqa.pipeline.scoring.loader import load_batches, memory_remedy
from storyqa.pipeline.scoring.metrics import Prediction
from storyqa.pipeline.stages.splits import Items

_GROUP = 64  # questions; the loader splits a group into micro-batches by their tokens
_WEIGHTS_KEPT = 3  # for each stream


class Scored(NamedTuple):
    predictions: list[Prediction]
    evidence: list[list[Evidence]]  # for each question, the moments that had most attention


@torch.no_grad()
def score_questions(
    model: Scorer, items: Items, settings: Settings, world: World, label: str, explain: bool = False
) -> Scored:
    """Each question exactly once, in order, however many processes share the work."""
    model.eval()
    own = range(world.rank, len(items), world.size)
    groups = [own[start : start + _GROUP] for start in range(0, len(own), _GROUP)]
    dtype = hardware.precision(settings.runtime, world.device, lowered=False)
    pending: list[tuple[list[Question], Tensor]] = []  # read at the end, so a GPU never waits
    evidence: list[list[Evidence]] = []
    stream = load_batches(items, groups, model.collate, settings, world, training=False)
    with (
        closing(stream),
        progress_bar(label, len(own), "question", leave=False, disable=not world.is_main) as bar,
        hardware.mixed_precision(world.device, dtype),
        hardware.explaining_memory(memory_remedy(training=False)),
    ):
        for one in (one for batches in stream for one in batches):
            if explain:
                scores, found = model.explain(one.inputs)
                evidence += map(_heaviest, found)
            else:
                scores = model(one.inputs)
            pending.append((one.questions, scores.float().softmax(1)))
            bar.update(len(one.questions))
    predictions = [
        Prediction.of(question, *_choice(question, row))
        for questions, rows in pending
        for question, row in zip(questions, rows.tolist(), strict=True)
    ]
    shares = world.all_gather(Scored(predictions, evidence))
    places = [divmod(number, world.size) for number in range(len(items))]
    return Scored(
        [shares[rank].predictions[place] for place, rank in places],
        [shares[rank].evidence[place] for place, rank in places if explain],
    )


@torch.no_grad()
def answer_alone(
    model: Scorer, question: Question, example: Example, runtime: RuntimeSettings
) -> tuple[list[float], int, list[Evidence]]:
    """The probabilities, the choice and the evidence, which no other question can change."""
    device = hardware.chosen_device(runtime)
    with hardware.mixed_precision(device, hardware.precision(runtime, device, lowered=False)):
        scores, [evidence] = model.explain(model.collate([example]).to(device))
    probabilities, choice = _choice(question, scores[0].float().softmax(0).tolist())
    return probabilities, choice, _heaviest(evidence)


def _choice(question: Question, row: Sequence[float]) -> tuple[list[float], int]:
    probabilities = list(row[: len(question.options)])
    if not sum(probabilities) > 0:
        raise UserError(
            f"The model gave non-finite scores for question {question.id}. "
            "Set runtime.precision=fp32, or train with a lower train.learning_rate."
        )
    # Ties go by the options' text, so that their order cannot matter even then.
    ranks = list(zip(probabilities, map(fingerprint, question.options), strict=True))
    return probabilities, ranks.index(max(ranks))


def _heaviest(found: Sequence[Evidence]) -> list[Evidence]:
    by_stream: dict[str, list[Evidence]] = {one.stream: [] for one in found}
    for one in sorted(found, key=lambda one: -one.weight):
        by_stream[one.stream].append(one)
    return [one for ranked in by_stream.values() for one in ranked[:_WEIGHTS_KEPT]]
