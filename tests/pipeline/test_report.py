"""The report, in headless Chromium."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from storyqa.features.sample import write_sample
from storyqa.pipeline.ask import Answerer
from tests.support import Project, plain_pictures, write_video

HOSTILE = "</script><img src=x onerror=\"document.title='hacked'\"> $style"


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


def opened(browser, project, *words, width=1280):
    return visited(browser, project.run("report", *words)["report"], width)


def visited(browser, path, width=1280):
    page, trouble = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("pageerror", lambda error: pytest.fail(str(error)))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    page.goto(f"file://{path}")
    assert trouble == [] and page.locator("#facts dd").count()
    return page


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, config):
    """Two runs, on 50 validation questions with several frames, boxes and lines."""
    folder = tmp_path_factory.mktemp("scenes")
    write_sample(folder / "data", scenes=40)
    project = Project(folder / "data", folder / "work", config)
    with project.editing("val") as questions:
        questions[0]["que"] = HOSTILE
    with project.editing("script") as script:
        script["Sample02_001_0001"]["contained_subs"][0]["utter"] = "Zebra " + "very long " * 300
    project.build("subset.train=16")
    project.run("train")
    project.run("train", "--run", "other", "train.seed=1")
    return project


def test_the_first_screen_says_what_was_measured(browser, scenes):
    page = opened(browser, scenes)
    facts = page.inner_text("#facts")
    assert "“paper” model" in facts and "resnet.safetensors for pictures" in facts
    assert "50 validation questions from the sample drama that storyqa generates" in facts
    assert page.is_hidden("#sharing") and "AnotherMiss" not in page.content()
    assert "DramaQA" not in page.content() and str(scenes.config.parent) not in page.content()
    level = page.locator("#accuracy tr").nth(1).inner_text()
    assert re.search(r"from the pixels\s+20\s+[\d.]+ \([\d.]+ to [\d.]+\)", level)
    assert "Training step" in page.inner_text("#loss")
    chance = page.locator("#controls tr", has_text="chance")
    assert "20.0" in chance.inner_text() and "(" not in chance.inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert {"Subtitle", "Meta"} <= set(page.locator(".tag").all_inner_texts())


def test_the_address_holds_the_view(browser, scenes):
    page = opened(browser, scenes, "--no-controls")
    cards, wrong = (
        page.locator("article"),
        [r for r in scenes.results() if r["prediction"] != r["answer"]],
    )
    assert str(max(wrong, key=lambda r: max(r["probabilities"]))["id"]) in cards.first.inner_text()
    page.select_option("#level", "Level 1")
    page.select_option("#outcome", "wrong")
    page.reload()
    expect(cards).to_have_count(sum(one["level"] == 1 for one in wrong))
    page.go_back()
    expect(cards).to_have_count(20)
    assert (page.input_value("#level"), page.input_value("#outcome")) == ("Level 1", "")
    title = cards.nth(3).locator("h3").inner_text()
    cards.nth(3).locator("a").click()
    page.reload()
    expect(page.locator("h3")).to_have_text([title])
    page.click("#clear")
    page.press("#more", "Enter")
    assert cards.nth(25).evaluate("card => card === document.activeElement")
    page.reload()
    expect(cards).to_have_count(50)
    page.select_option("#character", index=1)
    assert 0 < cards.count() < 50


def test_search_finds_words_anywhere_and_marks_them(browser, scenes):
    page = opened(browser, scenes, "--no-controls")
    cards = page.locator("article")
    for typed, count in [("COAT what", 19), ("zebra", 4), ("02_00", 0), ("Sample02_001_0000", 2)]:
        page.fill("#search", typed)
        assert cards.count() == count
    page.fill("#search", "feeling (")
    assert cards.count() == 0
    page.fill("#search", "feeling")
    assert cards.count() == 25 and cards.last.locator("mark").first.inner_text() == "feeling"
    page.fill("#search", "ONERROR")
    assert page.locator("h3").all_inner_texts() == [HOSTILE] and page.title() == "storyqa: default"


def test_two_runs_stand_side_by_side_even_on_a_phone(browser, scenes):
    page = opened(browser, scenes, "--against", "other", width=390)
    pairs = zip(scenes.results(), scenes.results("other"), strict=True)
    differing = sum(ours["prediction"] != theirs["prediction"] for ours, theirs in pairs)
    page.select_option("#outcome", "differ")
    assert differing and page.inner_text("#matches").startswith(f"{differing} of 50")
    assert "Difference" in page.inner_text("#accuracy")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("#controls .scrolling").evaluate("table => table.scrollLeft = 300")
    assert page.locator("#controls th[scope=row]").first.bounding_box()["x"] > 0


@pytest.mark.parametrize("preset", ["story", "dmm", "discriminative", "mlp", "dot", "qa"])
def test_each_model_has_a_report(browser, built, preset):
    built.run("train", "--config", preset)
    page = opened(browser, built)
    assert f"“{preset}” model" in page.inner_text("#facts") and page.locator("article").count() == 8
    if preset == "story":  # each clip has one frame and one line
        assert "nothing to change" in page.locator("#controls tr", has_text="shuffled").inner_text()


def test_it_works_without_frames_without_labels_and_without_data(browser, trained):
    (trained.data / "SAMPLE.txt").unlink()
    with trained.editing("test") as questions:
        for question in questions:
            del question["correct_idx"]
    trained.run("features")
    shutil.rmtree(trained.data)
    page = opened(browser, trained, "--split", "test")
    assert page.locator("article").count() == 8 and page.locator("img").count() == 0
    assert "nothing to score" in page.inner_text("#accuracy")
    assert page.inner_text("#sharing").endswith("only if the dataset's terms allow that.")
    page = opened(browser, trained, "--no-data")
    assert page.is_hidden("#sharing") and "s coat?" not in page.content()


def test_ask_writes_its_answer_as_a_page(browser, ready, tmp_path):
    video = write_video(tmp_path / "a.mp4", plain_pictures(4), rate=1)
    answerer = Answerer(configs=[str(ready)], work=tmp_path)
    for question in ("First?", HOSTILE):  # it may replace its own page
        answerer.ask(video, question, ["dark", "bright"], report=tmp_path / "answer.html")
    page = visited(browser, tmp_path / "answer.html")
    assert page.inner_text("h3") == HOSTILE and page.locator("img").count() == 3
    assert page.is_hidden("#results") and "no subtitles" in page.inner_text("article")
    (tmp_path / "a.srt").write_text("1\n00:00:01,800 --> 00:00:02,200\ndark\n")
    answerer.ask(video, "What does she say?", ["dark", "bright"], report=tmp_path / "answer.html")
    page.reload()
    assert page.locator("figcaption").first.inner_text() == "0:02.0 · on screen during the line"
