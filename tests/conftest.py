import pytest
from hypothesis import settings

from support import has_free_slots, wait_until
from tritone import Client
from tritone_backend.settings import Settings
from tritone_backend.triton.launcher import launch
from tritone_build.bundler import build

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def bundle(home):
    return build("builtin")


@pytest.fixture(scope="session")
def server(bundle):
    """A real Triton with two slots, so that a leaked slot soon shows."""
    with launch(Settings(str(bundle.folder), slots=2, idle_timeout_s=3), ports={"grpc": 0, "http": 0}) as running:
        yield running


@pytest.fixture
def client(server):
    with Client(server.address()) as connected:
        wait_until(lambda: has_free_slots(connected, 2))  # the last test's cancels may be on their way
        yield connected


@pytest.fixture(scope="session")
def recogniser():
    from tritone_loadtest.recogniser import Recogniser

    return Recogniser()
