"""The questions of a page, each with its answer and with what the model went by."""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from storyqa.features.faults import Fault
from storyqa.features.media.frames import read_frames
from storyqa.features.pictures import Picture, visible_part
from storyqa.features.records import Frame
from storyqa.model.example import Evidence
from storyqa.pipeline.runtime.progress import progress_bar
from storyqa.pipeline.scoring.metrics import level_title
from storyqa.pipeline.stages.examples import Item

_MOST_PICTURES = 4000  # about 6 kB each; past this, questions get fewer than three
_THUMBNAIL = 288, 216

Chosen = tuple[list[float], int]  # the probabilities, and the prediction
Script = tuple[tuple[str, float, str], ...]  # each line's stream, time and text
Drawn = dict[tuple[str, float], tuple[int, int, int]]  # a frame's picture, width and height


class Cards:
    def __init__(self) -> None:
        self.questions: list[dict[str, Any]] = []
        self._pictures: list[str] = []
        self._drawn: dict[Path, Drawn] = defaultdict(dict)  # by the folder of the frames
        self._scripts: dict[Script, int] = {}  # the questions on a scene share one

    def add(
        self,
        root: Path,
        items: Iterable[Item],
        choices: Sequence[Chosen],
        evidence: Sequence[Sequence[Evidence]],
    ) -> None:
        boxes = [[one.segment.origin for one in own if one.stream == "video"] for own in evidence]
        shown = max(1, (_MOST_PICTURES - len(self._pictures)) // len(boxes))
        drawn = self._draw(root, [row for own in boxes for row in own[:shown]])
        for (question, example), chosen, own in zip(items, choices, evidence, strict=True):
            streams = ("subtitles", example.subtitles), ("meta", example.meta)
            script = tuple(
                (name, line.start, line.text) for name, lines in streams for line in lines
            )
            self.questions.append(
                {
                    "id": str(question.id),
                    "clip": question.clip,
                    "level": level_title(question.level),
                    "text": question.text,
                    "options": question.options,
                    "answer": question.answer,
                    "characters": sorted(example.cast),
                    "script": self._scripts.setdefault(script, len(self._scripts)),
                    "evidence": [_evidence(one, drawn) for one in own],
                    **choice(*chosen),
                }
            )

    def add_answer(
        self, root: Path, item: Item, chosen: Chosen, evidence: list[Evidence], notes: list[str]
    ) -> None:
        """If the model went by lines, the frame at the best one comes first. It has no weight."""
        if evidence and item.example.boxes and evidence[0].stream != "video":
            middle = (evidence[0].segment.start + evidence[0].segment.end) / 2
            nearest = min(item.example.boxes, key=lambda box: abs(box.start - middle))
            evidence = [Evidence("video", nearest, math.nan), *evidence]  # JSON holds that as null
        self.add(root, [item], [chosen], [evidence])
        self.questions[-1].update(id=str(len(self.questions)), level="", notes=notes)

    def content(self) -> dict[str, Any]:
        scripts = list(self._scripts)
        return {"questions": self.questions, "scripts": scripts, "pictures": self._pictures}

    def _draw(self, root: Path, rows: Sequence[Picture]) -> Drawn:
        """Thumbnails of the frames that can still be read. The page does without the others."""
        drawn = self._drawn[root]
        frames = [Frame(*key, ()) for key in sorted({(r.source, r.time) for r in rows} - {*drawn})]
        with progress_bar("Drawing frames", len(frames), "frame", leave=False) as bar:
            for frame, image in zip(frames, read_frames(root, frames), strict=True):
                bar.update()
                if not isinstance(image, Fault):
                    drawn[frame.source, frame.time] = len(self._pictures), *image.size
                    thumbnail, content = image.copy(), io.BytesIO()
                    thumbnail.thumbnail(_THUMBNAIL)
                    thumbnail.save(content, "JPEG", quality=60)
                    self._pictures.append(base64.b64encode(content.getvalue()).decode())
        return drawn


def choice(probabilities: Sequence[float], prediction: int) -> dict[str, Any]:
    return {"probabilities": [round(one, 4) for one in probabilities], "prediction": prediction}


def _evidence(one: Evidence, drawn: Drawn) -> dict[str, Any]:
    segment, row = one.segment, one.segment.origin
    described = {
        "stream": one.stream,
        "time": segment.start,
        "text": segment.text or segment.character,
        "weight": round(one.weight, 3),
    }
    if row and (row.source, row.time) in drawn:
        described["picture"], width, height = drawn[row.source, row.time]
        if part := visible_part(row.rect, width, height):
            sizes = (width, height) * 2
            described["rect"] = [round(c / size, 4) for c, size in zip(part, sizes, strict=True)]
    return described
