import logging
import os

import pytest

from python_backend.bundles.pulling import forget_the_users_settings, random_bundle
from python_backend.bundles.servers import WebOrigin, serving
from tritone_backend.bundles.delivery import node, origin, tensorrt_engines
from tritone_backend.bundles.delivery.layout import Location
from tritone_backend.bundles.delivery.push import push


@pytest.fixture(autouse=True)
def node_home(tmp_path, monkeypatch):
    """This node's TRITONE_HOME, which is empty. The node has no GPU, and retries come quickly."""
    forget_the_users_settings(monkeypatch.delenv)
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "node"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(tensorrt_engines, "gpus_here", lambda: [])
    monkeypatch.setattr(origin, "_FIRST_WAIT_S", 0.001)

    yield tmp_path / "node"

    for descriptor in node._held_descriptors.values():
        os.close(descriptor)
    node._held_descriptors.clear()


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A bundle whose temporal weights take three ranges."""
    folder = tmp_path_factory.mktemp("original") / "bundle"
    return random_bundle(folder, sizes=(20_000_000, 0, 1_000_000))


@pytest.fixture
def root(original, tmp_path):
    """A folder that `original` was pushed to."""
    push(original, Location.parse(str(tmp_path / "root")))
    return tmp_path / "root"


@pytest.fixture
def web(root):
    with serving(WebOrigin(root)) as server:
        yield server


@pytest.fixture
def warnings(monkeypatch):
    """The lines that pushes and pulls log."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logger = logging.getLogger("tritone_backend.bundles.delivery")
    monkeypatch.setattr(logger, "handlers", [handler])
    return lines
