"""Reads word vectors from a GloVe text file."""

import codecs
from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from storyqa.features.faults import FaultError

# GloVe lists words by frequency. These are kept for questions that are asked later.
_COMMONEST = 100_000

_REMEDY = "Set model.word_vectors to an unzipped GloVe text file, in UTF-8"


def read_glove(path: Path, needed: Collection[str]) -> dict[str, NDArray[np.float32]]:
    """The commonest words and the `needed` ones, in lower case."""
    vectors: dict[str, NDArray[np.float32]] = {}
    width = 0
    if not path.is_file():
        raise FaultError(str(path), "", "there is no such file", _REMEDY)
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            parts = line.removeprefix(codecs.BOM_UTF8).split()
            if len(parts) < 3 and not (width and parts):
                continue  # a blank line, or word2vec's heading
            width = width or len(parts) - 1
            try:
                word = b" ".join(parts[:-width]).decode().casefold()  # a few "words" hold spaces
                if word and (word in vectors or (number > _COMMONEST and word not in needed)):
                    continue
                vectors[word] = np.array(parts[-width:], np.float32)
                if not word or not np.isfinite(vectors[word]).all():
                    raise ValueError
            except ValueError:
                problem = f"it is not a word followed by {width} numbers"
                raise FaultError(str(path), f"line {number}", problem, _REMEDY) from None
    if needed and vectors.keys().isdisjoint(needed):
        raise FaultError(str(path), "", "it has none of the dataset's words", _REMEDY)
    return vectors
