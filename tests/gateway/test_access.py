"""The access rules: keys, origins and limits."""

import os

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from helpers.serving import FREE_PORTS, KEY, OTHER_KEY, serving
from helpers.support import tritone

PUBLIC_PATHS = [
    "/",
    "/docs",
    "/openapi.json",
    "/page/main.js",
    "/health",
    "/ready",
    "/api/build_info",
]


@pytest.fixture
def keyless(gateway):
    """An HTTP client that sends no key unless a request gives one."""
    with httpx.Client(base_url=gateway.url) as client:
        yield client


def test_a_key_may_be_in_any_dialects_place(keyless):
    places = [
        {"headers": {"authorization": f"Bearer {KEY}"}},
        {"headers": {"x-api-key": KEY}},
        {"headers": {"kyutai-api-key": KEY}},
        {"headers": {"xi-api-key": KEY}},
        {"params": {"api_key": OTHER_KEY}},
        {"params": {"access_token": OTHER_KEY}},
        {"params": {"token": OTHER_KEY}},
        {"params": {"auth_id": OTHER_KEY}},
    ]
    for place in places:
        assert keyless.get("/v1/models", **place).status_code == 200, place


def test_a_missing_or_wrong_key_is_refused(keyless, gateway):
    for params in ({}, {"token": KEY[:-1]}, {"token": "é"}):
        assert keyless.get("/v1/voices", params=params).status_code == 401, params

    with pytest.raises(InvalidStatus, match="401"):
        gateway.socket("/api/tts_streaming", additional_headers={}).__enter__()


def test_the_page_and_the_health_routes_need_no_key(keyless):
    for path in PUBLIC_PATHS:
        assert keyless.get(path).status_code == 200, path


def test_a_page_of_another_origin_is_refused_unless_it_is_allowed(http, gateway):
    def get_from(origin):
        return http.get("/v1/models", headers={"origin": origin})

    assert get_from(gateway.url).status_code == 200
    assert get_from("https://b.example").status_code == 403
    assert get_from("null").status_code == 403

    allowed = get_from("https://app.example")
    assert allowed.status_code == 200
    assert allowed.headers["access-control-allow-origin"] == "https://app.example"

    with pytest.raises(InvalidStatus, match="403"):
        gateway.socket("/v1/stream", origin="https://b.example").__enter__()


def test_bodies_texts_and_messages_have_a_limit(http, gateway):
    large_body = http.post("/v1/audio/speech", json={"input": "a", "model": "x" * 10**6})
    assert large_body.status_code == 413

    long_text = http.post("/v1/audio/speech", json={"input": "a" * 100_001})
    assert "100000" in long_text.json()["detail"]

    with gateway.socket("/v1/stream") as socket, pytest.raises(ConnectionClosedError):
        socket.send("x" * 1_000_001)
        socket.recv(5)


def test_with_no_key_it_will_not_listen_on_a_public_address(bundle):
    environment = os.environ | {"TRITONE_API_KEYS": ""}

    result = tritone("serve", "--host=0.0.0.0", *FREE_PORTS, env=environment, text=True)

    assert result.returncode == 1
    assert "will not listen on 0.0.0.0 with no key" in result.stderr


def test_with_no_key_it_refuses_a_site_that_points_its_name_at_this_machine(bundle):
    with serving("--local", keys="") as gateway, httpx.Client(base_url=gateway.url) as http:
        own_page = http.get("/v1/models", headers={"origin": gateway.url})
        rebound = http.get(
            "/v1/models", headers={"origin": "http://b.example", "host": "b.example"}
        )

    assert own_page.status_code == 200
    assert rebound.status_code == 403
