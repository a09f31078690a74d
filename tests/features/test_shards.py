import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storyqa.features import shards
from storyqa.features.faults import UserError
from storyqa.features.files import replacing
from storyqa.features.shards import DamagedShardError, Record, Shard, write_shard


def contents(path):
    with Shard(path) as shard:
        rows = {key: (shard.notes(key, object), shard.rows(key).tolist()) for key in shard}
        return shard.header.inputs, rows


@given(
    st.dictionaries(
        st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1),
        st.lists(st.integers(0, 99)),
    )
)
def test_records_come_back_as_written(tmp_path_factory, records):
    path = tmp_path_factory.mktemp("shard") / "00.h5"
    write_shard(
        path, {"a": "b"}, {k: Record([k], np.array(v, np.int32)) for k, v in records.items()}
    )
    assert contents(path) == ({"a": "b"}, {key: ([key], rows) for key, rows in records.items()})


def test_no_flipped_bit_or_lost_tail_reads_as_something_else(tmp_path):
    path, random = tmp_path / "00.h5", np.random.default_rng(0)
    write_shard(path, {}, {key: Record(key, random.random((9, 50)).astype("f2")) for key in "abc"})
    whole, expected, noticed = path.read_bytes(), contents(path), 0
    for number, place in enumerate(random.integers(len(whole), size=200)):
        flipped = bytearray(whole)
        flipped[place] ^= 16
        (path := tmp_path / f"{number}.h5").write_bytes(flipped if number % 10 else whole[:place])
        try:
            assert contents(path) == expected  # the damage hit unused space
        except DamagedShardError:
            noticed += 1
    assert noticed > 100


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    write_shard(tmp_path / "00.h5", {}, {})
    monkeypatch.setattr(shards, "FORMAT_VERSION", 0)
    with pytest.raises(UserError, match="newer storyqa"):
        Shard(tmp_path / "00.h5")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
