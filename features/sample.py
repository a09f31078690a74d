"""Generates a small drama in DramaQA's layout. Each level needs one thing, as `_LEVELS` says.

Each split has a cast of its own, and every split has labels.
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace
from PIL import Image, ImageDraw

from storyqa.features.datasets import dramaqa
from storyqa.features.faults import UserError
from storyqa.features.records import SPLITS, About

CASTS = {
    "train": "Ada Boris Clara Dev Elena Farid Greta Hugo Ines Jonas Kira Luis".split(),
    "val": "Maya Noah Olga Pavel Rosa Sam Tessa".split(),
    "test": "Uma Victor Wanda Xavier Yara Zeno Alba".split(),
}
COATS = {
    "red": (205, 30, 30),
    "green": (30, 160, 60),
    "blue": (35, 70, 215),
    "yellow": (240, 220, 40),
    "black": (20, 20, 20),
}
EMOTIONS = "anger disgust fear happiness sadness surprise".split()
ACTS = {act: f"{act.removesuffix('e')}ing" for act in "cook dance drink eat sing write".split()}
THINGS = "keys ticket wallet ring camera letter phone book watch map".split()
PLACES = "station park library kitchen market garden office hotel beach bank".split()
SMALL_TALK = (
    ["I think", "They say", "Perhaps", "It seems", "I heard"],
    ["the rain", "that meeting", "our dinner", "the concert", "this winter", "the traffic"],
    ["will end soon", "went on too long", "starts tomorrow", "was a surprise", "can wait"],
)
ORDINALS = [["first"], ["second"], ["third", "last"]]

_LEVELS = {
    "1": "a coat's colour, from the pixels",
    "2": "a feeling, from the meta sentences",
    "3": "a thing, from the subtitles",
    "4": "a place, from the subtitles",
    "5": "the order of entrances",
    "6": "who said or did what",
    "7": "one line deep in a long scene",
    "8": "what was in view during a line",
    "9": "someone seen for a single frame",
}
_Speech = tuple[str, str]  # a speaker and their words
_SIZE = 320, 240
_FRAME_RATE, _FRAME_STEP = 25, 8


class Person(NamedTuple):
    name: str
    coat: str
    emotion: str
    act: str
    thing: str
    place: str


def about(layout: About) -> About:
    """What sets the sample apart from other data in its layout."""
    note = "These are sample results. They check the wiring, and say nothing of real videos."
    title = "the sample drama that storyqa generates"
    return replace(layout, title=title, notes=[note], levels=_LEVELS)


def write_sample(
    root: Path, *, story: bool = False, seed: int = 0, scenes: int = 100, brief: bool = False
) -> None:
    """`scenes` is the number of simple scenes in the training split; the rest are in proportion.

    If `brief`, and beside the `story` scenes, each of them is one frame and one line.
    """
    marker = root / dramaqa.SAMPLE_MARKER
    if root.exists() and any(root.iterdir()) and not marker.exists():
        raise UserError(f"{root} is not empty, and is not an earlier sample. Name a new folder.")
    (root / dramaqa.QUESTIONS).mkdir(parents=True, exist_ok=True)
    marker.write_text("A generated drama. `storyqa sample` may overwrite this folder.\n")
    script: dict[str, Any] = {}
    visual: dict[str, Any] = {}
    for number, split in enumerate(SPLITS, 1):
        episode = _Episode(root, number, CASTS[split], random.Random(f"{seed} {split}"))
        count = scenes if split == "train" else scenes // 4
        for _ in range(count):
            if brief or story:
                episode.lone_visitor()
            else:
                episode.meeting()
        if story:
            for _ in range(count * 3 // 5 if split == "train" else count):
                episode.three_visitors()
                episode.long_talk()
                episode.glimpse()
        path = root / dramaqa.QUESTIONS / dramaqa.QUESTION_FILE.format(split)
        path.write_text(json.dumps(episode.questions, indent=1))
        script |= episode.script
        visual |= episode.visual
    (root / dramaqa.SCRIPT).write_text(json.dumps(script, indent=1))
    (root / dramaqa.VISUAL).write_text(json.dumps(visual, indent=1))


class _Episode:
    def __init__(self, root: Path, number: int, cast: Sequence[str], chance: random.Random) -> None:
        self.questions: list[dict[str, Any]] = []
        self.script: dict[str, Any] = {}
        self.visual: dict[str, Any] = {}
        self._root, self._number, self._cast, self._chance = root, number, cast, chance
        self._scene = self._shot = self._first_shot = self._frame = 0

    def lone_visitor(self) -> None:
        (one,) = self._begin_scene(1)
        self._film([one], [(one.name, f"I lost my {one.thing} at the {one.place}.")])
        self._ask_about_looks(one)
        self._ask_about_loss(one)

    def meeting(self) -> None:
        """Two friends arrive in turn, and one tells the other what they have lost."""
        one, friend = self._begin_scene(2)
        self._film([one], [(one.name, self._remark()) for _ in range(2)], frames=3)
        self._ask_about_looks(one)
        self._film([friend], [], frames=2)
        self._ask(1, f"What colour is {friend.name}'s coat?", friend.coat, list(COATS), shot=True)
        talk = [
            (friend.name, self._remark()),
            (one.name, f"I lost my {one.thing} at the {one.place}."),
        ]
        talk.insert(self._chance.randrange(3), (friend.name, self._remark()))
        self._film([one, friend], talk, frames=2)
        self._ask_about_loss(one)

    def _ask_about_looks(self, one: Person) -> None:
        self._ask(1, f"What colour is {one.name}'s coat?", one.coat, list(COATS), shot=True)
        self._ask(2, f"What does {one.name} feel?", one.emotion, EMOTIONS, shot=True)

    def _ask_about_loss(self, one: Person) -> None:
        self._ask(3, f"What did {one.name} lose?", one.thing, THINGS)
        self._ask(4, f"Where did {one.name} lose it?", one.place, PLACES)

    def three_visitors(self) -> None:
        """Each lost something. An unseen narrator names a place over each one's picture."""
        people = self._begin_scene(3)
        pick = self._chance.choice
        for one in people:
            self._film([one], [("None", f"Now for the {one.place}.")], label="act")
        self._film([], [(one.name, f"I lost my {one.thing}.") for one in self._shuffled(people)])
        names, coats, _, acts, things, _ = zip(*people, strict=True)
        for rank in self._chance.sample(range(3), 2):
            asked = f"What colour is the coat of the {pick(ORDINALS[rank])} person to appear?"
            self._ask(5, asked, coats[rank], list(COATS), coats)
        one = pick(people)
        if self._chance.random() < 0.5:
            self._ask(6, f"Who lost the {one.thing}?", one.name, self._cast, names)
            one = pick(people)
            doing = [ACTS[act] for act in acts]
            self._ask(6, f"What is {one.name} doing?", ACTS[one.act], list(ACTS.values()), doing)
        else:
            self._ask(6, f"What did {one.name} lose?", one.thing, THINGS, things)
            one = pick(people)
            self._ask(6, f"Who is {ACTS[one.act]}?", one.name, self._cast, names)
        one = pick(people)
        asked = f"Which coat is in view when the {one.place} is mentioned?"
        self._ask(8, asked, one.coat, list(COATS), coats)

    def long_talk(self) -> None:
        """What matters is said well past the paper's 300 tokens."""
        people = self._begin_scene(5)
        pick = self._chance.choice
        talk = [self._remark() for _ in range(48)]
        for one in people:
            place = self._chance.randrange(34, len(talk))
            talk.insert(place, f"The {one.thing} is in the {one.place}.")
        self._film([], [(pick(people).name, text) for text in talk])
        self._ask(7, f"Where is the {people[0].thing}?", people[0].place, [p.place for p in people])

    def glimpse(self) -> None:
        stayer, passer = self._begin_scene(2)
        before = self._chance.randrange(1, 8)
        for one, frames in ((stayer, before), (passer, 1), (stayer, 8 - before)):
            self._film([one], [], frames, label="")
        asked = f"What colour is {passer.name}'s coat?"
        self._ask(9, asked, passer.coat, list(COATS))

    def _remark(self) -> str:
        return " ".join(self._chance.choice(part) for part in SMALL_TALK) + "."

    def _begin_scene(self, people: int) -> list[Person]:
        self._scene = self._scene + 1
        self._first_shot = self._shot + 1
        self._wall = tuple(self._chance.randrange(150, 200) for _ in range(3))
        traits = self._cast, list(COATS), EMOTIONS, list(ACTS), THINGS, PLACES
        return list(
            map(Person, *(self._chance.sample(choices, people) for choices in traits), strict=True)
        )

    def _film(
        self, people: list[Person], lines: list[_Speech], frames: int = 1, label: str = "emotion"
    ) -> None:
        """One shot. Each line takes as long as a frame. `label` is "emotion", "act" or neither."""
        self._shot += 1
        vid = self._vid(self._shot)
        step = _FRAME_STEP / _FRAME_RATE
        start = self._frame / _FRAME_RATE
        subtitles = [
            {"st": f"{start + n * step:.2f}", "et": f"{start + (n + 1) * step:.2f}"}
            | {"speaker": speaker, "utter": text}
            for n, (speaker, text) in enumerate(lines)
        ]
        if subtitles:
            self.script[vid] = {"contained_subs": subtitles}
        if people:
            self.visual[vid] = [self._picture(vid, n, people, label) for n in range(frames)]
        self._frame += _FRAME_STEP * max(frames, len(lines))

    def _picture(self, vid: str, offset: int, people: list[Person], label: str) -> Any:
        image = Image.new("RGB", _SIZE, self._wall)
        seen = []
        draw = ImageDraw.Draw(image)
        draw.rectangle((0, 200, *_SIZE), (125, 105, 85))
        places = [(10, 210)] if len(people) == 1 else [(10, 55), (165, 210)]
        for person, place in zip(people, places, strict=True):
            left, top = self._chance.randrange(*place), self._chance.randrange(10, 40)
            _draw_person(draw, left, top, COATS[person.coat])
            rect = {"min_x": left, "min_y": top, "max_x": left + 100, "max_y": top + 192}
            act = person.act if label == "act" else "none"
            emotion = person.emotion.title() if label == "emotion" else ""
            info = {"full_rect": rect, "behavior": act, "emotion": emotion}
            seen.append({"person_id": person.name, "person_info": info})
        name = f"IMAGE_{self._frame + offset * _FRAME_STEP:010d}"
        folder = self._root.joinpath(dramaqa.IMAGES, *vid.split("_"))
        folder.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{name}.jpg", quality=90)
        return {"frame_id": f"{vid}_{name}", "persons": seen}

    def _ask(
        self,
        level: int,
        text: str,
        right: str,
        possible: Sequence[str],
        present: Sequence[str] = (),
        shot: bool = False,
    ) -> None:
        """All that is `present` in the scene is offered, so presence alone does not answer."""
        offered = list(dict.fromkeys([right, *present, *self._shuffled(possible)]))[:5]
        options = self._shuffled(offered)
        self.questions.append(
            {
                "qid": self._number * 100_000 + len(self.questions),
                "que": text,
                "answers": options,
                "correct_idx": options.index(right),
                "vid": self._vid(self._shot if shot else 0),
                "videoType": "shot" if shot else "scene",
                "shot_contained": [self._shot] if shot else [self._first_shot, self._shot],
                "q_level_mem": 2 if shot else 3,
                "q_level_logic": level,
            }
        )

    def _vid(self, shot: int) -> str:
        return f"Sample{self._number:02d}_{self._scene:03d}_{shot:04d}"

    def _shuffled(self, things: Sequence[Any]) -> list[Any]:
        return self._chance.sample(things, len(things))


def _draw_person(draw: ImageDraw.ImageDraw, left: int, top: int, coat: tuple[int, ...]) -> None:
    for leg in (left + 26, left + 54):
        draw.rectangle((leg, top + 140, leg + 20, top + 190), (75, 75, 85))
    draw.rounded_rectangle((left + 5, top + 42, left + 95, top + 155), 18, coat)
    draw.ellipse((left + 29, top + 2, left + 71, top + 46), (225, 180, 150))
