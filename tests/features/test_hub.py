"""Downloads, from a stand-in for the hub on this machine."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from storyqa.features.encoders import hub
from storyqa.features.encoders.hub import WEIGHTS, fetch, find_offline
from storyqa.features.faults import UserError

COMMITS = {"main": "a" * 40, "old": "b" * 40}
FILES = ["config.json", "model.safetensors", "preprocessor_config.json"]


@pytest.fixture
def refused(tmp_path, monkeypatch):
    """The names of the files that the hub will not give."""
    names = set()

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = self.path.partition("?")[0].split("/")
            if "stalled" in parts or {"slow", "tree"} <= set(parts):
                time.sleep(1)
            if "gated" in parts and "resolve" in parts:
                self.send_response(401)
                self.send_header("X-Error-Code", "GatedRepo")
                self.send_header("X-Error-Message", "Access is restricted. Please log in.")
                self.end_headers()
                return
            commit = next((c for r, c in COMMITS.items() if {r, c} & set(parts)), COMMITS["main"])
            if "tree" in parts:
                body = json.dumps(
                    [{"type": "file", "path": n, "size": 40, "oid": n} for n in FILES]
                )
            else:
                body = json.dumps({"id": "some/model", "sha": commit}) if "api" in parts else commit
            self.send_response(403 if parts[-1] in names else 200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(f"{commit}{parts[-1]}".encode()).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body.encode())

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield names
        server.shutdown()


def test_an_interrupted_download_is_completed(refused, tmp_path):
    refused.add("preprocessor_config.json")
    with pytest.raises(UserError, match="Cannot get the weights"):
        fetch("some/model", WEIGHTS, "encoders.image")
    assert list(tmp_path.rglob("model.safetensors")) and not find_offline("some/model", WEIGHTS)
    refused.clear()
    folder = fetch("some/model", WEIGHTS, "encoders.image")
    assert sorted(path.name for path in folder.iterdir()) == FILES
    assert find_offline("some/model", WEIGHTS) == folder


@pytest.mark.parametrize("revision", ["old", COMMITS["old"]])
def test_a_revision_can_be_pinned(refused, revision):
    for name, commit in (("some/model", "main"), (f"some/model@{revision}", "old")):
        assert not find_offline(name, WEIGHTS)
        folder = fetch(name, WEIGHTS, "encoders.image")
        assert (folder / "model.safetensors").read_text() == COMMITS[commit]
        assert find_offline(name, WEIGHTS) == folder


def test_a_gated_model_asks_to_log_in(refused):
    with pytest.raises(UserError, match=r"(?s)Please log in.*hf auth login"):
        fetch("gated/model", WEIGHTS, "encoders.image")


def test_a_stalled_hub_is_reported_and_given_up(refused, monkeypatch, capsys):
    monkeypatch.setattr(hub, "_PATIENCE", 0.4)
    with pytest.raises(UserError, match=r"(?s)timed out.*encoders\.image=FOLDER"):
        fetch("stalled/model", WEIGHTS, "encoders.image")
    assert "Still waiting for Hugging Face" in capsys.readouterr().err


def test_a_hub_that_slows_down_later_is_reported_and_awaited(refused, monkeypatch, capsys):
    monkeypatch.setattr(hub, "_PATIENCE", 0.8)
    assert fetch("slow/model", WEIGHTS, "encoders.image").is_dir()
    assert "Still waiting for Hugging Face" in capsys.readouterr().err


def test_the_list_of_modules_is_downloaded_but_an_older_download_serves(refused, monkeypatch):
    monkeypatch.setitem(globals(), "FILES", [*FILES, "modules.json"])
    folder = fetch("some/model", WEIGHTS, "encoders.image")
    (folder / "modules.json").unlink()
    assert find_offline("some/model", WEIGHTS) == folder
