"""The paper's model, with cues on its rows and the grounding score added to its own."""

from typing import Any

from torch import Tensor

from storyqa.model.evidence import shares_by_stream
from storyqa.model.example import Evidence
from storyqa.model.packing.batch import Batch
from storyqa.model.settings import ModelSettings, StorySettings, StreamSettings
from storyqa.model.story.batch import StoryBatch, StoryCollator
from storyqa.model.story.cues import cue_count
from storyqa.model.story.grounding import Grounding
from storyqa.model.two_stream import TwoStream


class StoryModel(TwoStream):
    evidence_meaning = "attention from the question, in the grounding score"
    collator_class = StoryCollator

    def __init__(
        self,
        network: Any,
        markers: tuple[int, int],
        box_width: int,
        streams: StreamSettings,
        settings: ModelSettings,
        story: StorySettings,
    ) -> None:
        super().__init__(network, markers, box_width, streams, settings, story)
        word_width = network.get_input_embeddings().embedding_dim
        self.grounding = Grounding(settings.width, word_width, cue_count(story))

    def forward(self, batch: Batch) -> Tensor:
        return self._scores_and_focus(batch)[0]

    def explain(self, batch: Batch) -> tuple[Tensor, list[list[Evidence]]]:
        scores, focus = self._scores_and_focus(batch)
        return scores, shares_by_stream(focus, batch.moments)

    def _scores_and_focus(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert isinstance(batch, StoryBatch)
        text, video = self.encode(batch)
        words = self.encoder.network.get_input_embeddings()(batch.ids).detach()
        s_g, focus = self.grounding(words, text, video, batch)
        text = self.grounding.mark(text, batch.text_slot, batch)
        video = self.grounding.mark(video, batch.video_slot, batch)
        return self.score(text, video, batch) + s_g, focus
