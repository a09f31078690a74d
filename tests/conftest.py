import os
import shutil

os.environ["HF_HUB_OFFLINE"] = "1"  # before the hub's client is imported

import pytest
import torch
from hypothesis import settings

from storyqa.features.sample import write_sample
from tests import tiny
from tests.support import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Tiny models gain nothing from more, and the count must match in resumed processes."""
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    return tiny.write_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="session")
def other_image(encoders):
    """The setting for a second image encoder."""
    return f"encoders.image={tiny.write_resnet(encoders / 'other.safetensors', seed=1)}"


@pytest.fixture(scope="session")
def ready(tmp_path_factory, encoders):
    """The settings for the ready model's parts, and for speech and the cast."""
    return tiny.write_ready_encoders(tmp_path_factory.mktemp("ready"), encoders / "text")


@pytest.fixture(scope="session")
def config(encoders):
    return encoders / "tiny.toml"


@pytest.fixture(scope="session")
def built_once(tmp_path_factory, config):
    folder = tmp_path_factory.mktemp("built")
    write_sample(folder / "data", scenes=8, brief=True)
    project = Project(folder / "data", folder / "work", config)
    project.build()
    return project


@pytest.fixture
def raw(tmp_path, built_once):
    """A private copy of the sample drama, with nothing built."""
    shutil.copytree(built_once.data, tmp_path / "data")
    return Project(tmp_path / "data", tmp_path / "work", built_once.config)


@pytest.fixture
def built(raw, built_once):
    shutil.copytree(built_once.work, raw.work)
    raw.build()
    return raw


@pytest.fixture
def trained(built):
    built.run("train")
    return built
