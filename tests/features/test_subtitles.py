import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from storyqa.features.faults import FaultError
from storyqa.features.media.dialogue import choose_sidecar, match_sidecars
from storyqa.features.media.parsing import read_text
from storyqa.features.media.subtitles import read_subtitles

VTT = """WEBVTT

NOTE not
speech

intro
00:01.000 --> 00:02.500 align:start
<v.loud Zoë>Tea &amp; <i>café</i>
for two</v>

00:00:03.000 --> 00:00:05.000
- BO: No.
- Dr. Ann Lee: Is 1 < 2?

00:06.000 --> 00:07.000
Listen to me: go at 10:30.
"""
SRT = """1
00:00:01,000 --> 00:00:02,500
(Zoë:){\\an8}Tea & <font color="red">café</font>
for two

2
00:00:03,000 --> 00:00:05,000
Bo: No.
Dr. Ann Lee: Is 1 < 2?


3
00:00:06,000 --> 00:00:07,000
Listen to me: go at 10:30.
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("name", "text"), [("a.vtt", VTT), ("a.SRT", SRT)])
def test_speakers_stay_and_markup_goes(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert [(x.start, x.end, x.speaker, x.text) for x in read_subtitles(tmp_path / name)] == [
        (1, 2.5, "Zoë", "Tea & café for two"),
        (3, 4, "Bo", "No."),
        (4, 5, "Dr. Ann Lee", "Is 1 < 2?"),
        (6, 7, "", "Listen to me: go at 10:30."),
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.vtt", VTT.replace("00:06.000", "00:0x.000")),
        ("a.srt", SRT.replace("00:00:03,000", "three")),
        ("a.vtt", SRT),
        ("a.srt", "A shopping list"),
    ],
)
def test_no_cue_is_lost_quietly(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(FaultError, match=name):
        read_subtitles(tmp_path / name)


def srt_of(*contents, seconds=1):
    """One after another, without gaps."""
    times = [f"0:0:{n * seconds},000" for n in range(len(contents) + 1)]
    return "\n".join(f"1\n{times[n]} --> {times[n + 1]}\n{c}\n" for n, c in enumerate(contents))


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.srt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_subtitles(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        (
            "cp1250",
            ["Dzień dobry, gdzie są klucze?", "Już późno, muszę wyjść.", "Zażółć gęślą jaźń."],
        ),
        ("cp1252", ["Hyvää päivää.", "Missä sinä olet?", "Minä näen hänet yöllä."]),
        ("cp1251", ["Добрый день, где ключи?", "Уже поздно, мне надо идти."]),
        ("cp949", ["안녕하세요, 열쇠는 어디에 있나요?", "늦었어요. 이제 가야 해요."]),
        ("cp932", ["こんにちは、鍵はどこですか。", "もう遅いので、帰ります。"]),
        ("gbk", ["你好。钥匙在哪里。", "已经很晚了。我们必须走了。"]),
        ("big5", ["你好。鑰匙在哪裡。", "已經很晚了。我們必須走了。"]),
    ],
)
def test_code_pages_are_read_rightly(read, encoding, texts):
    assert [line.text for line in read(srt_of(*texts), encoding=encoding)] == texts


@given(st.text(st.characters(codec="utf-8", categories=["L", "N", "P", "S", "Zs"]), min_size=1))
@example("a→b→c")
@example("That is €6.")
def test_valid_utf8_is_read_as_utf8(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "a.txt").write_bytes(srt_of(text).encode())
    assert read_text(path) == unicodedata.normalize("NFC", srt_of(text))


def test_a_short_fraction_is_tenths_of_a_second(read):
    (line,) = read("1\n0:0:4,8 --> 0:0:7,45\nIt costs 1,5 euros.")
    assert (line.start, line.end, line.text) == (4.8, 7.45, "It costs 1,5 euros.")


def test_rolling_captions_give_each_word_once(read):
    rows = ["we left early", "no", "no", "it was raining"]
    cues = []
    for n, (old, new) in enumerate(zip([" ", *rows], rows, strict=False)):
        timed = new.replace(" ", f"<00:00:0{n}.300><c> </c>")
        cues += [f"00:00:0{n}.000 --> 00:00:0{n}.990 align:start\n{old}\n{timed}"]
        cues += [f"00:00:0{n}.990 --> 00:00:0{n + 1}.000\n{new}\n "]
    lines = read("WEBVTT\nKind: captions\n\n" + "\n\n".join(cues), "a.vtt")
    assert [(x.start, x.end, x.text) for x in lines] == [(n, n + 1, t) for n, t in enumerate(rows)]


def test_highlighted_words_give_one_line_but_a_real_repeat_stays(read):
    label = "[SPEAKER_00]: "
    (line,) = read(srt_of(f"{label}<u>Come</u> in.", f"{label}Come in.", f"{label}Come <u>in.</u>"))
    assert (line.start, line.end, line.speaker, line.text) == (0, 3, "Speaker_00", "Come in.")
    assert len(read(srt_of("Stay.", "No.", "No.", "Please."))) == 4


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (["Speaker 1: where?"], [("Speaker 1", "where?")]),
        (["MAN #2: Up."], [("Man #2", "Up.")]),
        (["MINA (V.O.): I knew."], [("Mina", "I knew.")]),
        (["Ana de Soto: Hello."], [("Ana de Soto", "Hello.")]),
        (["Remember: It is up."], [("", "Remember: It is up.")]),
        (["Honestly: it is up."], [("", "Honestly: it is up.")]),
        (["Bo: yes", "Bo: no"], [("Bo", "yes"), ("Bo", "no")]),
        (["그는 이렇게 말했다: 위층"], [("", "그는 이렇게 말했다: 위층")]),
        (["민수: 위층"], [("민수", "위층")]),
        (["-Who?\n-Me."], [("", "Who?"), ("", "Me.")]),
        (["It fell to\n-5 degrees."], [("", "It fell to -5 degrees.")]),
        (["UNKNAME : Hi."], [("", "Hi.")]),
    ],
)
def test_a_label_is_a_speaker_only_if_it_is_a_name(read, cues, expected):
    assert [(line.speaker, line.text) for line in read(srt_of(*cues))] == expected


@pytest.mark.parametrize(
    "name",
    [
        *(f"café{tags}.srt" for tags in (".en.sdh", ".English", ".pt_BR", "_en", ".mp4", ".notes")),
        "CAFE\N{COMBINING ACUTE ACCENT}.vtt",
        "subs/café.srt",
    ],
)
def test_the_names_that_players_accept_are_matched(name):
    found, unmatched = match_sidecars(["café.mp4", "caf.mp4"], [name])
    assert list(found) == ["café.mp4"] and not unmatched


@pytest.mark.parametrize("name", ["talk.two", "talk.two.en", "talk.2", "talk_b", "talk 2", "talks"])
def test_another_videos_subtitles_are_never_taken(name):
    assert "talk.mp4" not in match_sidecars(["talk.mp4", "talk.two.mp4"], [f"{name}.srt"])[0]
    assert match_sidecars(["a/x.mp4", "b/x.mp4"], ["a/x.srt", "c/x.srt"]) == (
        {"a/x.mp4": [("a/x.srt", ())]},
        ["c/x.srt"],
    )


def test_a_setting_chooses_among_languages():
    names = ["a.en.forced.srt", "a.English.srt", "a.en.sdh.srt", "a.pt_PT.srt", "a.pt_BR.srt"]
    files = match_sidecars(["a.mp4"], names)[0]["a.mp4"]
    assert [choose_sidecar("a.mp4", files, code) for code in ("eng", "pt-BR")] == names[1::3]
    assert choose_sidecar("a.mp4", files[:3], "") == "a.English.srt"
    for language, message in (("", "data.language"), ("German", "none of"), ("pt", "same role")):
        with pytest.raises(FaultError, match=message):
            choose_sidecar("a.mp4", files, language)
