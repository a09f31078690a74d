"""Runs a model over questions. Validation, evaluation, the report and `ask` all come here."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import torch
from torch import Tensor

from storyqa.features.faults import UserError
from storyqa.features.files import fingerprint
from storyqa.features.records import Question
from storyqa.model.scorer import Scorer, Weighed
from storyqa.pipeline import hardware
from storyqa.pipeline.config import Settings
from storyqa.pipeline.examples import Items
from storyqa.pipeline.loader import stream_passes
from storyqa.pipeline.metrics import Prediction
from storyqa.pipeline.progress import progress_bar
from storyqa.pipeline.team import Team

_GROUP = 64  # questions; the loader splits a group into passes by their tokens
_WEIGHTS_KEPT = 3  # for each stream


class Scored(NamedTuple):
    predictions: list[Prediction]
    evidence: list[list[Weighed]]  # for each question, the moments that had most attention


@torch.no_grad()
def score_questions(
    model: Scorer, items: Items, settings: Settings, team: Team, label: str, explain: bool = False
) -> Scored:
    """Each question exactly once, in order, however many processes share the work."""
    model.eval()
    own = range(team.rank, len(items), team.size)
    groups = [own[start : start + _GROUP] for start in range(0, len(own), _GROUP)]
    dtype = hardware.precision(settings.runtime, team.device, training=False)
    pending: list[tuple[list[Question], Tensor]] = []  # read at the end, so a GPU never waits
    evidence: list[list[Weighed]] = []
    with (
        closing(
            stream_passes(items, groups, model.collate, settings, team, training=False)
        ) as stream,
        progress_bar(label, len(own), "question", leave=False, disable=not team.leads) as bar,
        hardware.mixed_precision(team.device, dtype),
    ):
        for one in (one for passes in stream for one in passes):
            if explain:
                scores, weighed = model.explain(one.batch)
                evidence += map(_heaviest, weighed)
            else:
                scores = model(one.batch)
            pending.append((one.questions, scores.float().softmax(1)))
            bar.update(len(one.questions))
    predictions = [
        _prediction(question, row)
        for questions, rows in pending
        for question, row in zip(questions, rows.tolist(), strict=True)
    ]
    shares = team.gather(Scored(predictions, evidence))
    places = [divmod(number, team.size) for number in range(len(items))]
    return Scored(
        [shares[rank].predictions[place] for place, rank in places],
        [shares[rank].evidence[place] for place, rank in places if explain],
    )


def _prediction(question: Question, row: Sequence[float]) -> Prediction:
    probabilities = list(row[: len(question.options)])
    if not sum(probabilities) > 0:
        raise UserError(
            f"The model gave non-finite scores for question {question.id}. "
            "Set runtime.precision=fp32, or train with a lower train.learning_rate."
        )
    # Ties go by the options' text, so that their order cannot matter even then.
    best = max(
        range(len(probabilities)),
        key=lambda i: (probabilities[i], fingerprint(question.options[i])),
    )
    content = fingerprint(question.clip, question.text, question.options)[:12]
    return Prediction(
        question.id,
        question.clip,
        question.scene,
        question.level,
        content,
        probabilities,
        best,
        question.answer,
    )


def _heaviest(weighed: Sequence[Weighed]) -> list[Weighed]:
    ranked = sorted(weighed, key=lambda one: -one.weight)
    streams = dict.fromkeys(one.stream for one in weighed)
    return [
        one for name in streams for one in [w for w in ranked if w.stream == name][:_WEIGHTS_KEPT]
    ]
