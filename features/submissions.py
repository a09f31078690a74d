"""The forms of answers.json that several datasets share."""

import json
from collections.abc import Mapping
from string import ascii_uppercase
from typing import Any

from storyqa.features.faults import UserError
from storyqa.features.media.tables import AS_GIVEN
from storyqa.features.records import Label

Columns = Mapping[Label, Mapping[str, str]]  # each question's further ones


def indices_by_id(predictions: Mapping[Label, int], *_: object) -> object:
    return {str(key): index for key, index in predictions.items()}


def letters_by_id(predictions: Mapping[Label, int], *_: object) -> object:
    return {str(key): ascii_uppercase[index] for key, index in predictions.items()}


def given_rows(
    predictions: Mapping[Label, int], columns: Columns
) -> list[tuple[dict[str, Any], int]]:
    """The rows that `Row.as_given` kept, in their table's order, each with its prediction."""
    if not all(AS_GIVEN in own for own in columns.values()):
        raise UserError("An older storyqa made these shards. Run `make features DATA=FOLDER`.")
    kept = [(json.loads(columns[key][AS_GIVEN]), index) for key, index in predictions.items()]
    return [(row, index) for (_, row), index in sorted(kept, key=lambda one: one[0][0])]
