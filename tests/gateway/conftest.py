import httpx
import pytest

from helpers.serving import KEY, serving
from helpers.support import has_free_slots, wait_until
from tritone import Client


@pytest.fixture(scope="module")
def running(bundle):
    """On a real Triton with three slots, so that a leaked slot soon shows."""
    with serving("--slots=3", "--inline-stages", "--allow-origin=https://app.example/") as gateway:
        yield gateway


@pytest.fixture
def gateway(running):
    yield running
    with Client(running.grpc) as client:
        wait_until(lambda: has_free_slots(client, 3), 5)


@pytest.fixture
def http(gateway):
    with httpx.Client(
        base_url=gateway.url, headers={"authorization": f"Bearer {KEY}"}, timeout=30
    ) as client:
        yield client
