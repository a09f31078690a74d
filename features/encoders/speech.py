"""Speech to lines. Whisper hears only what a voice detector takes for speech.

Given music or silence, it would invent dialogue.
"""

import logging
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoFeatureExtractor, AutoModelForSpeechSeq2Seq

from storyqa.features.encoders.families import read_config
from storyqa.features.encoders.pretrained import load_frozen, load_tokenizer, quietly_loading
from storyqa.features.faults import Fault, FaultError, UserError
from storyqa.features.media.footage import LEEWAY, PART_SECONDS
from storyqa.features.media.sound import SAMPLE_RATE, read_sound
from storyqa.features.records import Frame, Line, tidy

_WINDOW = 28 * SAMPLE_RATE  # Whisper hears 30 s at once, and ends its last line better with room
_MOST_TOKENS = 224  # in a window; nobody speaks so fast
_REPETITIVE = 2.4  # a text that compresses by more than this is the decoder going in circles


class Transcriber:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        if read_config(folder).get("model_type") != "whisper":
            raise UserError(
                f"The model in {folder} is not of the Whisper kind. Set encoders.speech to one "
                "such as openai/whisper-small."
            )
        network = load_frozen(AutoModelForSpeechSeq2Seq, folder, "encoders.speech")
        self.network, self._device, self.dtype = network.to(device, dtype), device, dtype
        network.generation_config.max_length = _MOST_TOKENS
        # Whisper's `generate` sets off the library's own deprecation warnings.
        logging.getLogger("transformers.generation.utils").setLevel(logging.ERROR)
        self._tokenizer = load_tokenizer(folder, "encoders.speech")
        self._tokenizer.clean_up_tokenization_spaces = False
        with quietly_loading(folder, "encoders.speech"):
            self._spectrograms = AutoFeatureExtractor.from_pretrained(folder)
        self._find_speech = _voice_detector()

    def __call__(self, root: Path, parts: Sequence[Frame]) -> list[list[Line] | Fault]:
        """A part is the `PART_SECONDS` from its time on, with both ends moved to a pause."""
        results: list[list[Line] | Fault] = []
        for part in parts:
            try:
                read = partial(read_sound, root, part.source)
                start, end = (_pause_near(read, part.time + n * PART_SECONDS) for n in (0, 1))
                results.append(self._lines(read(start, end), start))
            except FaultError as error:
                results.append(error.fault)
        return results

    def _lines(self, sound: NDArray[np.float32], offset: float) -> list[Line]:
        windows = _windows(self._find_speech(sound))
        lines = []
        for places, segments in zip(windows, self._heard([sound[w] for w in windows]), strict=True):
            for segment in segments:
                text = tidy(self._tokenizer.decode(segment["tokens"], skip_special_tokens=True))
                first, last = (int(segment[edge] * SAMPLE_RATE) for edge in ("start", "end"))
                if first < len(places) and _is_speech(text):
                    start, end = _on_the_clock(places[first : max(last, first + 1)], offset)
                    lines.append(Line(start, end, "", text))
        return lines

    @torch.inference_mode()
    def _heard(self, windows: list[NDArray[np.float32]]) -> list[list[dict[str, Any]]]:
        if not windows:
            return []
        given = self._spectrograms(
            windows, sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True
        ).to(self._device, self.dtype)
        segments: list[list[dict[str, Any]]] = self.network.generate(
            **given,
            return_timestamps=True,
            return_segments=True,
            **({"task": "transcribe"} if self.network.generation_config.is_multilingual else {}),
        )["segments"]
        return segments


def _voice_detector() -> Callable[[NDArray[np.float32]], list[dict[str, int]]]:
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # its import sets them to one
    return partial(
        silero_vad.get_speech_timestamps_sequence,
        model=silero_vad.load_silero_vad(sequence=True),
        max_speech_duration_s=_WINDOW / SAMPLE_RATE,
        min_silence_duration_ms=500,
        speech_pad_ms=250,
    )


def _pause_near(read: Callable[[float, float], NDArray[np.float32]], time: float) -> float:
    """The quietest moment. The parts on both sides find the same one, so no word is cut or lost."""
    if not time:
        return 0.0
    tenths = np.square(read(time - LEEWAY, time + LEEWAY)).reshape(-1, SAMPLE_RATE // 10).sum(1)
    return time - LEEWAY + (int(np.convolve(tenths, np.ones(4), "valid").argmin()) + 2) / 10


def _windows(stretches: Sequence[dict[str, int]]) -> list[NDArray[np.int64]]:
    """Each holds the sample numbers of as many stretches as fit, without what lies between."""
    windows: list[NDArray[np.int64]] = []
    for stretch in stretches:
        places = np.arange(stretch["start"], stretch["end"])
        if windows and len(windows[-1]) + len(places) <= _WINDOW:
            places = np.concatenate([windows.pop(), places])
        windows.append(places)
    return windows


def _on_the_clock(places: NDArray[np.int64], offset: float) -> tuple[float, float]:
    """Whisper's times are rough, so a line's edge may fall just across a gap that was left out."""
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    runs = [run for run in runs if len(run) > 0.6 * SAMPLE_RATE] or [max(runs, key=len)]
    first, last = int(runs[0][0]), int(runs[-1][-1])
    return round(offset + first / SAMPLE_RATE, 2), round(offset + last / SAMPLE_RATE, 2)


def _is_speech(text: str) -> bool:
    is_repetitive = len(text.encode()) > _REPETITIVE * len(zlib.compress(text.encode()))
    return any(map(str.isalnum, text)) and not is_repetitive
