"""Videos with sound and with subtitle tracks."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.support import plain_pictures

RATE = 16_000


def sound_track(seconds, speech_at=()):
    """A hum, with a sentence that eSpeak synthesised at each of those times."""
    with av.open(str(Path(__file__).with_name("speech.ogg"))) as container:
        resampler = av.AudioResampler("flt", "mono", RATE)
        parts = [part for frame in container.decode() for part in resampler.resample(frame)]
    speech = np.concatenate([part.to_ndarray()[0] for part in parts])
    sound = 0.02 * np.sin(np.arange(seconds * RATE) * 2 * np.pi * 220 / RATE).astype(np.float32)
    for time in speech_at:
        sound[time * RATE :][: len(speech)] += speech
    return sound


def write_film(path, seconds, sound=None, tracks=(), codec="flac"):
    """Each of `tracks` is a subtitle file, its language and any flag."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", 1, width=64, height=48)
        audio = sound is not None and container.add_stream(codec, RATE, layout="mono")
        packets = []
        for file, language, *flags in tracks:
            with av.open(str(file)) as source:
                track = container.add_stream_from_template(source.streams[0])
                track.metadata["language"] = language
                track.disposition = sum(av.stream.Disposition[flag].value for flag in flags)
                for packet in filter(lambda one: one.size, source.demux()):
                    packet.stream = track
                    packets.append(packet)
        for number, picture in enumerate(plain_pictures(seconds, 90)):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts, frame.time_base = number, Fraction(1)
            packets += video.encode(frame)
        if audio:
            frame = av.AudioFrame.from_ndarray(sound[None], "flt", "mono")
            frame.rate, frame.pts, frame.time_base = RATE, 0, Fraction(1, RATE)
            packets += [*audio.encode(frame), *audio.encode()]
        packets += video.encode()
        container.mux(sorted(packets, key=lambda packet: packet.pts * packet.time_base))
    return path
