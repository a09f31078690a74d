"""The report, in headless Chromium."""

import os
import shutil

import pytest

HOSTILE = "</script><img src=x onerror=\"document.title='hacked'\"> $style"


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


def opened(browser, project, *words):
    page, trouble = browser.new_page(), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
    page.goto(f"file://{project.run('report', *words)['report']}")
    assert trouble == []
    return page


def test_questions_can_be_filtered_searched_and_sorted(browser, built):
    with built.editing("val") as questions:
        questions[0]["que"] = HOSTILE
    built.run("train", "--update-features")
    page, results = opened(browser, built), built.results()
    cards = page.locator("article")
    assert "pictures and text from the dataset" in page.inner_text("#sharing")
    assert page.locator("svg").count() == 4 and page.locator("#controls tr").count() == 8
    assert page.locator(".box").count() == cards.count() == 8
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert "attention" in page.inner_text("#matches")

    wrong = [one for one in results if one["prediction"] != one["answer"]]
    assert (
        str(max(wrong, key=lambda one: max(one["probabilities"]))["id"]) in cards.first.inner_text()
    )
    page.select_option("#outcome", "wrong")
    assert cards.count() == len(wrong)
    page.select_option("#outcome", "")
    page.select_option("#character", index=1)
    assert cards.count() == 4
    page.select_option("#level", "Level 2")
    assert cards.count() == 1
    page.reload()
    page.fill("#search", "ONERROR")
    assert page.locator("h3").all_inner_texts() == [HOSTILE] and page.title() == "storyqa: default"


def test_it_works_without_frames_without_labels_and_without_data(browser, trained):
    with trained.editing("test") as questions:
        for question in questions:
            del question["correct_idx"]
    trained.run("features")
    shutil.rmtree(trained.data)
    page = opened(browser, trained, "--split", "test")
    assert page.locator("article").count() == 8 and page.locator("img").count() == 0
    assert "nothing to score" in page.inner_text("#accuracy")
    page = opened(browser, trained, "--no-data")
    assert page.is_hidden("#sharing") and "s coat" not in page.content()
