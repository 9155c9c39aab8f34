import httpx
import pytest

from gateway.asgi_caller import calling
from helpers.serving import KEY, serving
from helpers.support import SEED, has_free_slots, wait_until
from tritone import Client
from tritone_backend.local.async_engine import AsyncLocalEngine
from tritone_backend.local.engine import LocalEngine
from tritone_backend.settings import Settings

SLOTS = 3
LOCAL_SLOTS = 4


@pytest.fixture(scope="session")
def running(bundle):
    """A gateway on a real Triton. It has few slots, so that a leaked one soon shows."""
    flags = [f"--slots={SLOTS}", "--inline-stages", "--allow-origin=https://app.example/"]
    flags.append("--wyoming-port=0")
    with serving(*flags) as gateway:
        yield gateway


@pytest.fixture(scope="session")
def wait_for_free_slots(running):
    """A function that fails unless all of the server's slots soon come back."""
    with Client(running.grpc) as client:
        yield lambda: wait_until(lambda: has_free_slots(client, SLOTS), 5)


@pytest.fixture
def gateway(running, wait_for_free_slots):
    """The shared gateway. A test that uses it must give its slots back."""
    yield running
    wait_for_free_slots()


@pytest.fixture
def http(gateway):
    headers = {"authorization": f"Bearer {KEY}"}
    with httpx.Client(base_url=gateway.url, headers=headers, timeout=30) as client:
        yield client


@pytest.fixture(scope="module")
def app(bundle):
    """A caller of the real application, on the real engine in this process."""
    local = LocalEngine(bundle, Settings(slots=LOCAL_SLOTS, seed=SEED))

    def is_idle():
        return local._engine.free_slots == LOCAL_SLOTS

    with calling(AsyncLocalEngine(local), is_idle) as caller:
        wait_until(is_idle)  # The gateway's first look at the engine has it speak a word.
        yield caller
