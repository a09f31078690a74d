"""Keeps text away from a model whose vocabulary lacks its script, since it could only guess."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from storyqa.features.encoders.hub import TOKENIZER, fetch
from storyqa.features.faults import UserError
from storyqa.model.example import Example, Segment
from storyqa.pipeline.runtime.progress import say_once

_LEAST_PIECES = 1000  # English vocabularies have a few hundred stray letters of other scripts
_MOST_PASSED_OVER = 0.1  # of a clip's lines, such as a song's
_MULTILINGUAL = {
    "encoders.sentences": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "encoders.image": "google/siglip2-base-patch16-224",
    "encoders.reader": "bigscience/mt0-base",
    "encoders.viewer": "Qwen/Qwen3-VL-2B-Instruct",
}


def readable(example: Example, models: Mapping[str, str]) -> Example:
    """Without the odd line that one of `models`, named by their settings, cannot read."""
    if not models:
        return example
    asked = [example.question.text, " ".join(option.text for option in example.options)]
    lines = [line.text for line in (*example.subtitles, *example.meta)]
    if not (unread := require_readable(asked, lines, models)):
        return example
    say_once("A few lines are in a script that the model cannot read. It passes over them.")

    def kept(segments: list[Segment]) -> list[Segment]:
        return [one for one in segments if one.text not in unread]

    return replace(example, subtitles=kept(example.subtitles), meta=kept(example.meta))


def require_readable(
    asked: Sequence[str], lines: Sequence[str], models: Mapping[str, str]
) -> set[str]:
    """Returns the lines to pass over. A question, or many lines, must not be."""
    of_lines = {setting: name for setting, name in models.items() if setting != "encoders.image"}
    unread = [line for line in lines if _unable(line, of_lines)]
    refused = [(text, _unable(text, models)) for text in asked]
    if len(unread) > _MOST_PASSED_OVER * len(lines):
        refused.append((unread[0], _unable(unread[0], of_lines)))
    for text, settings in refused:
        if settings:
            sets = " ".join(f"{setting}={_MULTILINGUAL[setting]}" for setting in settings)
            raise UserError(
                f"{text[:60]!r} is in {_script(text).title()} script, which these models cannot "
                f"read: {', '.join(models[setting] for setting in settings)}. Choose multilingual "
                f'ones, such as SET="{sets}" (--set for each). An empty encoders.reader or '
                "encoders.viewer does without that part."
            )
    return set(unread)


def _unable(text: str, models: Mapping[str, str]) -> list[str]:
    """The settings of those that cannot read it."""
    if (script := _script(text)) == "LATIN":
        return []
    return [setting for setting, name in models.items() if script not in _scripts_of(name, setting)]


def _script(text: str) -> str:
    """That of most of its letters."""
    if text.isascii():
        return "LATIN"
    letters = filter(str.isalpha, unicodedata.normalize("NFKC", text))
    names = Counter(unicodedata.name(letter, "UNNAMED").split()[0] for letter in letters)
    script = max(names, key=names.__getitem__, default="LATIN")
    # Chinese and Japanese mix these, and a vocabulary has few pieces that are all kana.
    return "HAN" if script.startswith(("CJK", "HIRAGANA", "KATAKANA")) else script


@cache
def _scripts_of(name: str, setting: str) -> set[str]:
    from storyqa.features.encoders.pretrained import load_tokenizer

    tokenizer = load_tokenizer(fetch(name, TOKENIZER, setting), setting)
    pieces = tokenizer.batch_decode([[number] for number in range(len(tokenizer))])
    counts = Counter(_script(piece) for piece in {piece.strip(" #") for piece in pieces})
    return {script for script, count in counts.items() if count >= _LEAST_PIECES}
