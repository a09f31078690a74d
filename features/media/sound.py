"""A video's sound track, as mono samples on the player's clock."""

from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

from storyqa.features.media.video import clock_origin, open_video

SAMPLE_RATE = 16_000

_RUN_UP_SECONDS = 1.0  # a decoder's first output after a seek is not yet right
_DRIFT = SAMPLE_RATE // 20  # containers round their times, so a smaller gap is no gap


def read_sound(root: Path, source: str, start: float, end: float) -> NDArray[np.float32]:
    """Of the track that a player would choose. Where it has nothing, there is silence."""
    sound = np.zeros(round((end - start) * SAMPLE_RATE), np.float32)
    with open_video(root, source) as (container, picture):
        origin = clock_origin(container, picture)
        if start > _RUN_UP_SECONDS:
            container.seek(int((origin + start - _RUN_UP_SECONDS) * av.time_base))
        resamplers: dict[object, av.AudioResampler] = {}
        place = None
        for frame in container.decode(container.streams.best("audio")):
            stated = None if frame.time is None else (frame.time - origin - start) * SAMPLE_RATE
            if place is None or (stated is not None and abs(stated - place) > _DRIFT):
                place = round(stated or 0)
            if place >= len(sound):
                break
            # A broadcast changes between stereo and surround.
            if (kind := (frame.format.name, frame.layout.name, frame.rate)) not in resamplers:
                resamplers[kind] = av.AudioResampler("flt", "mono", SAMPLE_RATE)
            for part in resamplers[kind].resample(frame):
                samples = part.to_ndarray()[0, max(0, -place) : max(0, len(sound) - place)]
                sound[max(0, place) :][: len(samples)] = samples
                place += part.samples
    return sound
