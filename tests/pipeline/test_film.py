"""A film is the unit: `ask` and a dataset read it alike, and nothing is encoded twice."""

import shutil

import numpy as np
import pytest
from PIL import Image

from storyqa.pipeline.api import UserError, load_split
from storyqa.pipeline.ask import Answerer
from storyqa.pipeline.evaluation.controls import altered_splits
from storyqa.pipeline.stages import reuse, workers
from storyqa.pipeline.stages.table import people
from tests.films import sound_track, write_film
from tests.support import Project, plain_pictures, write_video

CUES = "1\n00:00:01,000 --> 00:00:03,000\nAnn: It is dark.\n"
OPTIONS = ["Ann", "Bo", "nobody"]


@pytest.fixture
def films(tmp_path, ready):
    """A film with a cast, whose subtitles are in a folder of their own."""
    data = tmp_path / "films"
    for folder in ("videos", "Subs", "cast"):
        (data / folder).mkdir(parents=True)
    write_video(data / "videos/film.mp4", plain_pictures(30), rate=1)
    (data / "Subs/film.srt").write_text(CUES)
    Image.new("RGB", (64, 48), "red").save(data / "cast/Ann.png")
    return Project(data, tmp_path / "work", ready)


def evaluated(films, *spans):
    rows = [f"{n},film,Who is it?,{','.join(OPTIONS)},A,val,{span}" for n, span in enumerate(spans)]
    header = "id,video,question,a,b,c,answer,split,start,end"
    (films.data / "questions.csv").write_text("\n".join([header, *rows]))
    films.run("features", "--data", films.data, "--config", "thorough", "--config", films.config)
    films.run("eval")
    return [pytest.approx(one["probabilities"], abs=1e-4) for one in films.results()]


@pytest.mark.parametrize("folder", [".", "videos"])
def test_ask_finds_what_a_dataset_finds_and_gives_its_probabilities(films, folder):
    rows = ["video,time,left,top,right,bottom,name", "film,2,0,0,30,30,Bo", "film,9,5,5,40,40,Ann"]
    (films.data / folder / "boxes.csv").write_text("\n".join(rows))
    [expected] = evaluated(films, ",")
    answerer = Answerer(configs=[str(films.config)])
    assert answerer.ask_table(films.data / "questions.csv").answers[0].probabilities == expected
    answer = answerer.ask(films.data / "videos/film.mp4", "Who is it?", OPTIONS)
    assert answer.probabilities == expected and "2 of 2 boxes have a name" in str(answer)

    (films.data / "questions.csv").unlink()
    (films.data / "boxes.csv").write_text("\n".join([*rows, "another,1,0,0,9,9,Cy"]))
    alone = (films.data / "videos/film.mp4").rename(films.data / "film.mp4")
    assert answerer.ask(alone, "Who is it?", OPTIONS).probabilities == expected


def test_an_answer_does_not_depend_on_other_questions(films, tmp_path, monkeypatch):
    """Here someone is recognised only at 25 s, and their name spreads to all their other boxes."""

    def name_people(rows, *_, **__):
        return ["Ann" if any(row.time == 25 for row in rows) else ""] * len(rows)

    monkeypatch.setattr(people, "name_people", name_people)
    [early] = evaluated(films, "0,9")
    with_others, whole = evaluated(films, "0,9", ",")
    boxes = [item.example.boxes for item in load_split(films.work, "val")]
    assert [any(box.character == "Ann" for box in own) for own in boxes] == [False, True]
    answerer, video = Answerer(configs=[str(films.config)]), films.data / "videos/film.mp4"
    assert answerer.ask(video, "Who is it?", OPTIONS).probabilities == whole
    later = answerer.ask(video, "Who is it?", OPTIONS, start=0, end=9)
    assert later.probabilities == early and later.probabilities == with_others
    assert "0 of 10 boxes have a name" in str(later)


def test_a_renamed_moved_or_copied_film_loads_no_encoder(films, tmp_path, monkeypatch):
    video = write_film(films.data / "a.mkv", 25, sound_track(25, [3]))
    first = Answerer(configs=[str(films.config)]).ask(video, "Who?", OPTIONS)
    moved = shutil.copytree(films.data, tmp_path / "elsewhere")
    renamed, load = (moved / "a.mkv").rename(moved / "b.mkv"), workers._load

    def only_the_tokenizer(encoder, device):
        assert encoder.spec.kind == "text"
        return load(encoder, device)

    monkeypatch.setattr(workers, "_load", only_the_tokenizer)
    answerer = Answerer(configs=[str(films.config)], sets=["data.language=en"])
    again = answerer.ask(renamed, "Who?", OPTIONS)
    assert again.probabilities == first.probabilities
    assert again.crops_encoded == 0 < first.crops_encoded


def test_a_films_parts_are_joined_and_damaged_ones_are_made_again(films, tmp_path, monkeypatch):
    monkeypatch.setattr(reuse, "_MOST_PARTS", 2)
    answerer = Answerer(cache=tmp_path / "kept", configs=[str(films.config)])
    video = films.data / "videos/film.mp4"
    answers = [answerer.ask(video, f"Who is number {n}?", OPTIONS) for n in range(6)]
    assert 0 < len(list(tmp_path.glob("kept/films/*/sentences.*/*.h5"))) <= 3
    for part in tmp_path.glob("kept/films/*/regions.*/*.h5"):
        part.write_bytes(part.read_bytes()[:-100])
    again = answerer.ask(video, "Who is number 0?", OPTIONS)
    assert (again.probabilities, again.crops_encoded) == (answers[0].probabilities, 30)


def test_a_reader_gets_the_pixels_at_any_time_and_a_control_moves_them(films):
    evaluated(films, ",")
    split = load_split(films.work, "val")._split
    example = split[0].example  # picture n has the brightness 2n
    brightness = [example.pixels_at(time).mean() for time in (20.5, 3.2, 29.9)]
    np.testing.assert_allclose(brightness, [40, 6, 58], atol=2.5)
    shuffled = altered_splits(split)["shuffled time"][0].example
    for box in shuffled.boxes[::14]:
        assert shuffled.pixels_at(box.start).mean() == pytest.approx(2 * box.origin.time, abs=2.5)


def test_save_lists_its_downloads_before_it_fetches_them(films, tmp_path, monkeypatch):
    def announced(models):
        raise UserError(" ".join(name for name, _ in models))

    monkeypatch.setattr("storyqa.pipeline.stages.film.announce_downloads", announced)
    sets = ["data.boxes=detector", "encoders.detector=some/detector"]
    answerer = Answerer(configs=[str(films.config)], sets=sets)
    with pytest.raises(UserError, match=r"^some/detector$"):
        answerer.save(films.data / "videos/film.mp4", tmp_path / "drafts")


def test_a_table_that_names_anyone_anywhere_in_a_film_has_the_last_word(films, monkeypatch):
    monkeypatch.setattr(people, "name_people", lambda rows, *_: ["Ann"] * len(rows))
    rows = ["video,time,left,top,right,bottom,name", "film,2,0,0,30,30,", "film,25,5,5,40,40,Bo"]
    (films.data / "boxes.csv").write_text("\n".join(rows))
    evaluated(films, "0,9")
    boxes = load_split(films.work, "val")[0].example.boxes
    assert [box.character for box in boxes if box.origin.rect] == ["#1"]
