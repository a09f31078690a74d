import json

from tests.support import invoke


def audit(project, *words):
    result = invoke(
        *project.arguments("audit", "--data", project.data, "--config", project.config, *words)
    )
    return result.exit_code, result.stdout, result.stderr


def test_counts_quirks_and_cuts_are_reported_without_writing(raw):
    with raw.editing("val") as questions:
        questions[0].update(answers=["a", "A", "b", "c", "d"], vid="Sample01_001_0001", qid=100_000)
        questions[1]["vid"] = "Sample02_050_0500"
    with raw.editing("visual") as visual:
        visual["Sample01_001_0001"][0]["persons"][0]["person_info"]["full_rect"]["min_x"] = 900
    code, output, _ = audit(raw, "--json", "model.max_tokens=25")
    found = json.loads(output)
    assert code == 0 and not raw.work.exists()
    assert found["questions"]["train"] == {"1": 8, "2": 8, "3": 8, "4": 8}
    assert found["empty_streams"] == {"subtitles": 1, "meta": 1, "video": 1}
    for name in (
        "unusable_boxes",
        "repeated_options",
        "ids_in_several_splits",
        "clips_in_several_splits",
    ):
        assert found[name] == 1
    assert found["cut"]["subtitles"]["questions"] == 47 and found["cut"]["video"]["lost"] == 0
    assert "The limits cut 0.0% of the subtitles" in audit(raw)[1]


def test_faults_come_together_each_with_its_file_and_record(raw):
    frame = raw.frames()[0]
    frame.write_bytes(frame.read_bytes()[:900])
    raw.path("test").write_text(raw.path("test").read_text()[:-40])
    with raw.editing("val") as questions:
        questions[0]["correct_idx"] = 5
    with raw.editing("visual") as visual:
        visual["Sample01_003_0003"][0]["frame_id"] = "../../x_001_0001_IMAGE_0000000001"
    code, _, message = audit(raw)
    assert code == 1 and "4 faults" in message
    for expected in (
        f"{frame.name}: it cannot be decoded",
        "test_set.json: Input data was truncated",
        "val_set.json, qid 200000: the answer index 5",
        "Visual.json, Sample01_003_0003: the frame_id '../../x",
    ):
        assert expected in message


def test_the_clocks_are_compared_and_endless_lines_are_ended(raw):
    assert "overlap in 12 of 12 shots" in audit(raw)[1]
    assert "check data.frame_rate" in audit(raw, "data.frame_rate=5")[1]
    with raw.editing("script") as script:
        line = next(iter(script.values()))["contained_subs"][0]
        line["et"] = str(float(line["st"]) + 95)
    assert "1 lines end before they start, or over 30 s after" in audit(raw)[1]
    lines = [x for one in raw.run("inspect", "--data", raw.data) for x in one["lines"]]
    assert max(x["end"] - x["start"] for x in lines) < 10


def test_an_empty_stream_is_blamed_on_its_file(raw):
    raw.path("script").write_text("{}")
    assert f"{raw.path('script')}: the subtitles stream is on, but empty" in audit(raw)[2]
