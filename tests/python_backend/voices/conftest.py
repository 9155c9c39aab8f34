import shutil

import pytest

from helpers.shared_stages import SharedStages
from helpers.support import clip_samples


@pytest.fixture(scope="session")
def store_parent(tmp_path_factory):
    """The folder around the store. Its path is fixed, because a loaded stage remembers it."""
    return tmp_path_factory.mktemp("store")


@pytest.fixture(autouse=True)
def empty_store(store_parent, monkeypatch):
    shutil.rmtree(store_parent)
    store_parent.mkdir()
    monkeypatch.setenv("TRITONE_VOICES", str(store_parent / "voices"))


@pytest.fixture(scope="session")
def shared_stages():
    return SharedStages()


@pytest.fixture
def new_rig(shared_stages, empty_store):
    """Makes a rig for a bundle, without loading its stages again."""
    return shared_stages.rig


@pytest.fixture
def clip_path(tmp_path):
    path = tmp_path / "clip.wav"
    clip_samples(path, 2)
    return path


@pytest.fixture
def clip(clip_path):
    return clip_path.read_bytes()
