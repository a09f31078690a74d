import pytest
from hypothesis import given
from hypothesis import strategies as st

from storyqa.model.ready import wording
from storyqa.model.ready.wording import AFTER, BEFORE, DURING, parse
from storyqa.model.words import addressed, named_in


@pytest.mark.parametrize(
    ("question", "event", "direction", "rank"),
    [
        ("What does she do first?", "", AFTER, 0),
        ("Who arrives second?", "", AFTER, 1),
        ("Who is there at the end of the film?", "", BEFORE, 0),
        ("What does he hold as the story opens?", "", AFTER, 0),
        ("After the dog barks, who leaves?", "the dog barks", AFTER, 0),
        ("What did he hold prior to sitting down?", "sitting down", BEFORE, 0),
        ("When the phone rings, who gets up?", "the phone rings", DURING, 0),
        ("When the phone rings, what happens next?", "the phone rings", AFTER, 0),
        ("Where does he go after eating?", "eating", AFTER, 0),
        ("Where does he go after she leaves?", "she leaves", AFTER, 0),
        ("Who shouts 'after you, not me'?", "after you, not me", DURING, 0),
    ],
)
def test_words_for_time(question, event, direction, rank):
    asked = parse(question)
    assert (asked.event, asked.direction, asked.rank) == (event, direction, rank)


@pytest.mark.parametrize(
    "question",
    [
        "What is her last name?",
        "Where was he last night?",
        "Who brings the first aid kit?",
        "Who is opening the door?",
        "What is in the middle of the table?",
        "Who sits at the end of the table?",
        "Why did he come after all?",
        "Who looks after the baby?",
        "Whom is the cat named after?",
        "Who stands next to the door?",
        "How long does the storm last?",
        "When does she leave?",
    ],
)
def test_words_that_are_not_about_time(question):
    asked = parse(question)
    assert (asked.event, asked.direction, asked.is_in_middle) == ("", DURING, False)


@pytest.mark.parametrize(
    ("question", "excludes"),
    [
        ("Which animal does NOT appear?", True),
        ("Who doesn\N{RIGHT SINGLE QUOTATION MARK}t come?", True),
        ("She packs all of these except:", True),
        ("Why doesn't he come?", False),
        ("What can't she find?", False),
        ("Who shouts 'not now'?", False),
        ("What does he do when the key is not there?", False),
    ],
)
def test_negation(question, excludes):
    assert parse(question).excludes == excludes
    assert (parse(question).text == question) != excludes


@given(st.lists(st.sampled_from("when not as first after ' \" , ? . except order cat".split())))
def test_any_question_gives_texts_that_come_from_it(parts):
    question = " ".join(parts)
    assert parse(question).event in question
    assert set(parse(question).text.split()) <= {*parts}
    assert len(wording.option_for_lines(question, "a, b")) in (2, 4)


def test_a_line_is_cut_into_sentences_and_not_at_titles():
    line = "Dr. Lee: Ask Mrs. Kim. Why? J. Smith left."
    assert wording.sentences(line) == ["Dr. Lee: Ask Mrs. Kim.", "Why?", "J. Smith left."]


def test_a_part_of_a_name_finds_its_person():
    cast = ["Nora Smith", "Tom Smith", "Mr Lee"]
    assert named_in("What does Nora wear?", cast) == {"Nora Smith"}
    assert named_in("Where is Tom Smith?", cast) == {"Tom Smith"}
    assert named_in("Where is Mr Kim?", cast) == set()


def test_who_is_addressed():
    assert addressed("Ann: Nora, wait. I saw Bo. Stop it, Tom!") == {"nora", "tom"}
