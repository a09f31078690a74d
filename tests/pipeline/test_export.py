"""An encoder stays itself in an export, and becomes another when it is read otherwise."""

import json
import shutil

import pytest

from storyqa.features.encoders.hub import TEXT_MODEL, WEIGHTS
from storyqa.features.files import file_digest, fingerprint
from storyqa.pipeline.store.workdir import WorkFolder
from tests import tiny


def add_to(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def with_paths(source, folder):
    """As older releases of transformers, and training scripts, left them."""
    shutil.copytree(source, folder)
    nested = {"_name_or_path": "private/model", "data": [str(folder)], "label": "/m/01g317"}
    add_to(folder / "config.json", _name_or_path=str(folder), base=str(folder), task=nested)
    add_to(folder / "tokenizer_config.json", special_tokens_map_file=str(folder / "map.json"))
    return folder


def build_ready(project, ready, **encoders):
    chosen = [f"encoders.{kind}={place}" for kind, place in encoders.items()]
    presets = ["--config", "ready", "--config", ready, "ready.gate=false"]  # as an e5 needs
    return project.run("features", "--data", project.data, *presets, *chosen)


def assert_no_paths(export, tmp_path):
    for file in export.rglob("*.*"):
        assert str(tmp_path.parent).encode() not in file.read_bytes(), file
        assert b"private/model" not in file.read_bytes(), file


def test_an_export_names_no_path_and_keeps_its_encoders(raw, ready, encoders, tmp_path):
    own = tmp_path / "own"
    build_ready(
        raw,
        ready,
        text=with_paths(encoders / "text", own / "text"),
        sentences=with_paths(encoders / "text", own / "e5-tiny"),
        image=with_paths(tiny.write_clip(tmp_path / "clip"), own / "clip"),
        reader=with_paths(ready.parent / "reader", own / "reader"),
    )
    levels, shards = raw.run("eval")["levels"], sorted(raw.work.glob("shards/*"))
    raw.run("export", export := tmp_path / "export")
    assert_no_paths(export, tmp_path)
    assert "/m/01g317" in (export / "image_encoder/config.json").read_text()
    shutil.rmtree(own)
    assert raw.run("eval", "--run", export)["levels"] == levels
    assert sorted(raw.work.glob("shards/*")) == shards

    elsewhere = type(raw)(raw.data, tmp_path / "elsewhere", raw.config)
    assert elsewhere.run("eval", "--run", export, "--data", raw.data)["levels"] == levels
    add_to(export / "reader_encoder/config.json", layer_norm_epsilon=0.1)
    assert "another reader" in raw.fails("eval", "--run", export)


def test_a_run_that_starts_from_an_export_is_exported_again(raw, encoders, tmp_path):
    raw.build(f"encoders.text={with_paths(encoders / 'text', tmp_path / 'text')}")
    raw.run("train")
    raw.run("export", tmp_path / "first")
    shutil.rmtree(tmp_path / "text")
    raw.run("train", "--run", "b", "--from", tmp_path / "first")
    raw.run("export", "--run", "b", second := tmp_path / "second")
    assert_no_paths(second, tmp_path)
    levels = raw.run("eval", "--run", "b")["levels"]
    elsewhere = type(raw)(raw.data, tmp_path / "elsewhere", raw.config)
    assert elsewhere.run("eval", "--run", second, "--data", raw.data)["levels"] == levels


@pytest.mark.parametrize("was_misread", [False, True])
def test_only_encoders_that_were_misread_have_new_digests(
    raw, ready, encoders, tmp_path, was_misread
):
    sentences = shutil.copytree(encoders / "text", tmp_path / "bge")
    image, pooling = ready.parent / "siglip", {"pooling_mode_cls_token": True}
    if was_misread:
        image, pooling = tiny.write_clip(tmp_path / "clip"), {"pooling_mode": "cls"}
    (sentences / "1_Pooling").mkdir()
    (sentences / "1_Pooling/config.json").write_text(json.dumps(pooling))
    build_ready(raw, ready, image=image, sentences=sentences)
    recorded = {one.kind: one.digest for one in WorkFolder(raw.work).manifest().identities}
    for kind, files in ("image", WEIGHTS.files(image)), ("sentences", TEXT_MODEL.files(sentences)):
        earlier = fingerprint([file_digest(file) for file in files], None)
        assert (recorded[kind] != earlier) == was_misread
