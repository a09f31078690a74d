"""What the grammar of a question says about where to look, and the texts that are encoded for it.

The grammar is English. A question in another language is searched for as a whole.
"""

import re
from functools import lru_cache
from typing import NamedTuple

WORDING_VERSION = "2"  # change it whenever the same question or line would give other texts

# The stages that give a text its `Segment.vectors`: to be matched with lines, and with pictures.
AS_SENTENCE, AS_PICTURE = "sentences", "captions"

BEFORE, DURING, AFTER = -1, 0, 1


def _pattern(text: str) -> re.Pattern[str]:
    """Line breaks and their indentation are only layout."""
    return re.compile(re.sub(r"\n *", "", text), re.IGNORECASE)


_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<!\bMrs\.)\s+|(?<=。)(?=.)"
)
_QUOTATION = re.compile(r"""(?<!\w)(?:"[^"]+"|'(?:[^']|'(?=\w))+')(?!\w)""")
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

_FILM = "(?:the|this) (?:video|film|movie|clip|story|episode|scene|excerpt)"
# "First" and "last" are about time unless they begin a fixed phrase, as in "her last name".
_NO_PHRASE = r"""(?![ -](?:names?|aid|words?|letters?|floor|class|prize|place|base|lady|resort|
    night|week|weekend|month|year|summer|winter|born|minute|of all)\b)"""
_NO_OWNER = r"(?<!\bhis )(?<!\bher )(?<!\btheir )(?<!\bits )(?<!'s )"
_PART = r"(?:shots?|scenes?|titles?|credits|captions?|cards?|frames?|moments?|seconds|lines?)"
_EDGE = rf"\b(?:at|in|near|towards?|by) the (?:very )?(?:{{}})\b(?: of {_FILM}|(?! of))"
# For each rank, the direction in which it counts and how many events come earlier.
_RANKS = {
    (AFTER, 0): _pattern(
        rf"""{_NO_OWNER}\b(?:first|earliest)\b{_NO_PHRASE}|\binitially\b|\bopening {_PART}\b|
        {_EDGE.format("start|beginning|outset")}|{_FILM} (?:opens|begins|starts?)\b"""
    ),
    (AFTER, 1): _pattern(r"\b(?<!\ba )(?<!\bone )(?<!\bper )second(?= thing| to\b|\W*$)"),
    (AFTER, 2): _pattern(r"\b(?<!\ba )(?<!\bone )third(?= thing| to\b|\W*$)"),
    (BEFORE, 0): _pattern(
        rf"""{_NO_OWNER}\b(?:last|latest|final)\b{_NO_PHRASE}|\b(?:finally|eventually)\b|
        \bclosing {_PART}\b|{_EDGE.format("end|ending")}|{_FILM} (?:closes|ends?)\b"""
    ),
}
_DURATION = _pattern(r"\bhow long\b")  # in which "last" is a verb
_MIDDLE = _pattern(rf"\b(?:halfway|midway) through\b|\bmiddle of {_FILM}")
_SEQUENCE = _pattern(r"\b(?:(?:what|which|the|correct|right) order|sequence|chronolog\w+)\b")
_STEP_END = _pattern(r"\s*(?:[,;>→]|->|\band then\b|\bthen\b|\bfollowed by\b)+\s*")

# In "looks after the baby", the word belongs to the verb. In "go after she leaves", it does not.
_VERB_WITH_AFTER = _pattern(
    r"""\b(?:(?:look(?:s|ed|ing)?|goes|going|runs|running|chas(?:es|ed|ing)|named) after)
    (?! \w+ing\b| (?:he|she|they|we)\b)"""
)
_CLAUSE = _pattern(
    r"""\b(?:(?P<before>before|prior to|by the time)|
    (?P<after>after(?! all\b)|once(?! more| again)|following(?= the| an? )|follows)|
    while|during|when(?! (?:do|does|did|is|are|was|were|will)\b)|
    (?<!such )(?<!known )as(?! an? | \w+ as\b))
    \s+(?P<event>[^,?]+)"""
)
_NEXT = _pattern(r"\bnext\b(?! to| door)|\b(?:afterwards?|later)\b")

_NEGATION = _pattern(
    r"""\b(?:not|never|cannot|except(?: for| one)?)\b|
    (?:(?<=do)|(?<=does|were|have)|(?<=did|was|are|has|had)|(?<=is)|(?<=ca|wo)|(?<=[cw]ould))n't\b"""
)
_CHOOSING = _pattern(r"\b(?:which|what|who|whom|whose|where|except)\b")
# Here a "not" is part of what happened, as in "why didn't he come" and "what can't she find".
_NEGATED_FACT = _pattern(
    r"""\b(?:why|how|because|if|that|says|said|reason|but)\b.*|
    \b(?:can|could|would|won)(?:n?'t| ?not)"""
)
_SPEAKING = r"""(?:say|said|ask|tell|told|call|claim|shout|yell|sing|sang|answer|repl[yi]|mention|
    remark|announc|admit|suggest|explain|promis|warn|beg\b|begs|complain|talk|speak|spoke)\w*"""
_ABOUT_SPEECH = _pattern(rf"\b(?:{_SPEAKING}|according to)\b")
_FOR_SPEAKER = _pattern(
    rf"\b(?:who|which (?:one|person|character|of them)) (?:(?:is|was) (?=\w+ing\b))?{_SPEAKING}"
)
_ALL = _pattern(r"(?:all|both)(?: of)?(?: the)?(?: above| these| them| those| options)?\W*")
_NONE = _pattern(r"(?:none of|neither(?: of)?)(?: the)?(?: above| these| them| those| options)?\W*")


class Asked(NamedTuple):
    text: str  # without its negation, if it `excludes`
    excludes: bool  # it asks for the one option that is not so
    event: str  # the words that say when, such as "the phone rings", if there are any
    direction: int  # from the event, or else from one end of the film, towards the answer
    rank: int  # how many of the options happen on the way there
    is_in_middle: bool
    is_sequence: bool  # each option lists events in an order
    is_about_speech: bool
    wants_speaker: bool

    @property
    def is_ranked(self) -> bool:
        """Whether it counts from one end of the film, as "first" and "last" do."""
        return self.direction != DURING and not self.event


@lru_cache(maxsize=256)
def parse(question: str) -> Asked:
    # Masked with a filler of the same length, so that places in `bare` are places in `question`.
    bare = _masked(_QUOTATION, question.translate(_STRAIGHT_QUOTES))
    event, direction, rank = "", DURING, 0
    clause = _CLAUSE.search(_masked(_VERB_WITH_AFTER, bare))
    if clause and not re.match(_FILM + " (?:opens|begins|starts|closes|ends)", clause["event"]):
        start, end = clause.span("event")
        event = question[start:end].strip()
        direction = BEFORE if clause["before"] else AFTER if clause["after"] else DURING
        bare = bare[:start] + "_" * (end - start) + bare[end:]
    elif quotation := _QUOTATION.search(question.translate(_STRAIGHT_QUOTES)):
        event = question[quotation.start() + 1 : quotation.end() - 1]
    elif len(parts := sentences(question)) == 2 and parts[1].endswith("?"):
        event = parts[0]

    ranks = [rank for rank, words in _RANKS.items() if words.search(bare)]
    if event and direction == DURING and _NEXT.search(bare):
        direction = AFTER
    elif len(ranks) == 1 and direction == DURING and not _DURATION.search(bare):
        event, (direction, rank) = "", ranks[0]

    negation = _NEGATION.search(_masked(_NEGATED_FACT, bare)) if _CHOOSING.search(bare) else None
    text = question[: negation.start()] + question[negation.end() :] if negation else question
    return Asked(
        text=" ".join(text.split()),
        excludes=bool(negation),
        event=event,
        direction=direction,
        rank=rank,
        is_in_middle=bool(_MIDDLE.search(bare)),
        is_sequence=bool(_SEQUENCE.search(bare)),
        is_about_speech=bool(_ABOUT_SPEECH.search(bare)),
        wants_speaker=bool(_FOR_SPEAKER.search(bare)),
    )


def _masked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: "_" * len(found[0]), text)


def has_negation(text: str) -> bool:
    return bool(_NEGATION.search(text.translate(_STRAIGHT_QUOTES)))


def means_all(option: str) -> bool:
    return bool(_ALL.fullmatch(option))


def means_none(option: str) -> bool:
    return bool(_NONE.fullmatch(option))


def sentences(line: str) -> list[str]:
    return _SENTENCE_END.split(line)


def steps(question: str, option: str) -> list[str]:
    """The events that an option lists, if the question asks for an order."""
    parts = [part for part in _STEP_END.split(option) if part]
    return parts if parse(question).is_sequence and len(parts) > 1 else []


def question_texts(question: str) -> list[str]:
    """The question, and then the event that it refers to, if there is one."""
    asked = parse(question)
    return [asked.text, asked.event] if asked.event else [asked.text]


def option_for_lines(question: str, option: str) -> list[str]:
    return [f"{parse(question).text} {option}", option, *steps(question, option)]


def option_for_frames(question: str, option: str) -> list[str]:
    """After the first comes the caption that SigLIP's makers use for zero-shot classification."""
    captions = [f"This is a photo of {one}." for one in (option, *steps(question, option))]
    return [f"{parse(question).text} {option}", *captions]
