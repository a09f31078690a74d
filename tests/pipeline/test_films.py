"""Films that come with nothing: their speech, their own subtitles and their cast."""

import csv

import numpy as np
import pytest
from PIL import Image

from storyqa.features.shards import Shard
from storyqa.pipeline.api import load_split
from storyqa.pipeline.ask import Answerer
from tests.films import sound_track, write_film
from tests.support import Project, write_video

CUE = "1\n00:00:01,000 --> 00:00:03,000\nAda: It is dark.\n"
RED, BLUE, GREEN = (220, 20, 20), (20, 20, 220), (20, 220, 20)


@pytest.fixture
def films(tmp_path, ready):
    (data := tmp_path / "films").mkdir()
    return Project(data, tmp_path / "work", ready)


def build(films, *videos):
    rows = [f"{video},Who?,Ann,Bo,A,val" for video in videos]
    (films.data / "questions.csv").write_text("\n".join(["video,question,a,b,answer,split", *rows]))
    return films.run(
        "features", "--data", films.data, "--config", "ready", "--config", films.config
    )


def examples(films):
    return {question.clip: example for question, example in load_split(films.work, "val")}


def test_speech_is_transcribed_once_at_its_time_and_never_over_a_hum(films, tmp_path):
    write_film(films.data / "talk.mkv", 100, sound_track(100, speech_at=[59]))
    write_film(films.data / "hum.mkv", 20, sound_track(20))
    (tmp_path / "a.srt").write_text(CUE)
    write_film(films.data / "own.mkv", 9, sound_track(9, [4]), [(tmp_path / "a.srt", "eng")])
    assert build(films, "talk", "hum", "own")["minutes_transcribed"] == 3
    found = {name: example.subtitles for name, example in examples(films).items()}
    assert [(line.text, round(line.start)) for line in found["talk.mkv"]] == [("hello", 59)]
    assert [line.text for line in found["own.mkv"]] == ["Ada: It is dark."] and not found["hum.mkv"]
    assert "found speech in 1 of the 2" in films.prints("eval")
    assert build(films, "talk", "hum")["minutes_transcribed"] == 0

    saved = tmp_path / "drafts/talk.srt"
    assert films.run("save", saved.parent)["saved"] == [str(saved)]
    assert "may hold corrections" in films.fails("save", saved.parent)
    (films.data / "talk.srt").write_text(saved.read_text().replace("hello", "Hello, Bo."))
    build(films, "talk", "hum")
    assert [line.text for line in examples(films)["talk.mkv"].subtitles] == ["Hello, Bo."]


def test_ask_transcribes_only_the_part_that_is_asked_about(films, tmp_path):
    video = write_film(films.data / "a.mkv", 120, sound_track(120, speech_at=[10, 80]))
    answerer = Answerer(cache=tmp_path / "kept", configs=[str(films.config)])
    answer = answerer.ask(video, "What is said?", ["hello", "bye"], start="1:15.5", end=100)
    assert "whisper transcribed its speech" in str(answer)
    with Shard(next(tmp_path.glob("kept/films/*/speech.*/*.h5"))) as shard:
        assert len(list(shard)) == 1 and shard.header.precision
    (file,) = answerer.save(video, tmp_path / "drafts")
    assert file.read_text().count("hello") == 2
    quiet = write_film(films.data / "b.mkv", 5, sound_track(5))
    assert "no speech was found" in str(answerer.ask(quiet, "What?", ["a", "b"]))


def test_the_cast_names_people_and_a_saved_table_can_be_corrected(films, tmp_path):
    def picture(colour):
        return np.full((48, 64, 3), colour, np.uint8)

    for name in "ab":
        write_video(films.data / f"{name}.mp4", list(map(picture, [RED, BLUE, GREEN, RED])), rate=1)
    (cast := films.data / "cast").mkdir()
    for name, colour in (("ann", RED), ("Bo", BLUE)):
        Image.fromarray(picture(colour)).save(cast / f"{name}.png")

    def named(video):
        return [box.origin.name for box in examples(films)[video].boxes if box.origin.rect]

    assert build(films, "a", "b")["crops_encoded"] == 8
    assert named("a.mp4") == ["Ann", "Bo", "", "Ann"]
    (cast / "Bo.png").rename(cast / "Cy.png")
    outcome = build(films, "a", "b")
    assert outcome["crops_encoded"] == outcome["frames_searched"] == 0
    assert named("a.mp4") == ["Ann", "Cy", "", "Ann"]
    assert "6 of 8 boxes have a name" in films.prints("eval")

    films.run("save", tmp_path / "drafts")
    rows = list(csv.reader((tmp_path / "drafts/boxes.csv").read_text().splitlines()))[:5]
    rows[1][-1], rows[3][-1] = "", "Dee"
    (films.data / "boxes.csv").write_text("\n".join(map(",".join, rows)))
    assert build(films, "a", "b")["frames_searched"] == 0
    assert named("a.mp4") == ["", "Cy", "Dee", "Ann"] and named("b.mp4") == ["Ann", "Cy", "", "Ann"]

    (cast / "Cy.png").write_text("not a picture")
    assert "Cy.png: it is not an image" in films.fails("features")


@pytest.mark.parametrize("named", [False, True])
def test_nobody_else_can_read_the_cache(films, tmp_path, named):
    (cache := tmp_path / "cache/storyqa").mkdir(0o755, parents=True)
    video = write_film(films.data / "a.mkv", 5)
    video.with_suffix(".srt").write_text(CUE)
    Answerer(cache=cache if named else None, configs=[str(films.config)]).ask(
        video, "?", ["a", "b"]
    )
    holders = [path for path in cache.rglob("*.h5") if b"It is dark" in path.read_bytes()]
    assert holders and (cache / "films").stat().st_mode & 0o77 == 0
    assert all(path.is_relative_to(cache / "films") for path in holders)
