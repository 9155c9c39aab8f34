"""Our own socket and voice routes, the access rules, and the gateway on the engine in its own process."""

import base64
import json
import os
import subprocess
from contextlib import ExitStack

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from helpers.serving import FREE_PORTS, KEY, OTHER_KEY, TEXT, send, serving, until
from helpers.support import clip_samples, tritone, wait_until
from tritone_cli.arguments import parser
from tritone_loadtest.gateway_client import client_for
from tritone_serve import exposure


def turn(name, text, **options):
    return {"type": "start", "id": name} | options, {"type": "text", "id": name, "text": text}


def test_turns_run_side_by_side_in_their_own_formats_and_an_error_ends_only_its_own(gateway):
    with gateway.socket("/v1/stream") as socket:
        send(
            socket,
            *turn("a", "It is $42.", seed=1),
            *turn("b", "It is $42.50", seed=1, format="mulaw"),
        )
        send(socket, *turn("c", TEXT, colour="red"), {"type": "text", "id": "a", "text": "50"})
        send(socket, *({"type": "end", "id": name} for name in "abc"))
        messages = until(socket, "done", 2)
        send(socket, *turn("a", "Again."), {"type": "end", "id": "a"})  # its id is free
        assert until(socket, "done")[-1] == {"type": "done", "id": "a", "reason": "complete"}
    a, b, c = ([message for message in messages if message["id"] == name] for name in "abc")
    assert [m["type"] for m in c] == ["started", "error"] and "unknown option 'colour'" in c[-1][
        "message"
    ]
    sizes = [sum(len(base64.b64decode(m.get("audio", ""))) for m in side) for side in (a, b)]
    assert sizes[0] == pytest.approx(6 * sizes[1], abs=12) and b[0]["sample_rate"] == 8000
    words = [
        (word["text"], word["start_char"]) for message in a for word in message.get("words", [])
    ]
    assert words == [("It", 0), ("is", 3), ("$42.50", 6)]


def test_a_flush_is_acknowledged_after_its_audio_and_a_cancel_returns_what_was_heard(gateway):
    with gateway.socket("/v1/stream") as socket:
        send(socket, *turn("a", "Let me check"), {"type": "flush", "id": "a", "flush_id": "f"})
        messages = until(socket, "flushed")
        starts = [word["start_s"] for message in messages for word in message.get("words", [])]
        assert messages[-1]["flush_id"] == "f" and len(starts) == 3
        send(
            socket,
            {"type": "text", "id": "a", "text": f" {TEXT}" * 500},
            {"type": "end", "id": "a"},
        )
        until(socket, "audio")
        send(socket, {"type": "cancel", "id": "a", "played_s": starts[2] - 0.01})
        assert until(socket, "cancelled")[-2:] == [
            {"type": "done", "id": "a", "reason": "cancelled"},
            {"type": "cancelled", "id": "a", "heard": "Let me"},
        ]
        send(socket, {"type": "cancel", "id": "a", "played_s": 0})  # late, and a second time
        assert json.loads(socket.recv(5)) == {"type": "cancelled", "id": "a", "heard": ""}


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_the_load_test_speaks_it(gateway, scheme, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONE_API_KEY", KEY)
    url, flags = (
        gateway.url.replace("http", scheme),
        ["--users=llm", "--rate=1", "--duration=2", "--warm-up=0"],
    )
    result = tritone(
        "loadtest", "--url", url, *flags, "--save-audio", tmp_path, "--seed=1", text=True
    )
    assert result.returncode == 0 and list(tmp_path.glob("1/*.wav")), result.stdout + result.stderr
    with client_for(url, "").stream(f"{TEXT} " * 500) as stream:
        assert [stream.cancel() for _ in stream] == [None]


def test_a_key_is_needed_and_may_be_in_any_dialects_place(gateway):
    places = [
        {"headers": {name: f"{word}{KEY}"}}
        for name, word in {
            "authorization": "Bearer ",
            "x-api-key": "",
            "kyutai-api-key": "",
        }.items()
    ]
    places += [{"params": {name: OTHER_KEY}} for name in ("token", "auth_id")]
    assert {httpx.get(f"{gateway.url}/v1/models", **place).status_code for place in places} == {200}
    for wrong in ({}, {"params": {"token": KEY[:-1]}}, {"params": {"token": "é"}}):
        assert httpx.get(f"{gateway.url}/v1/voices", **wrong).status_code == 401
    with pytest.raises(InvalidStatus, match="401"):
        gateway.socket("/api/tts_streaming", additional_headers={}).__enter__()
    for path in (
        "/",
        "/docs",
        "/openapi.json",
        "/page/main.js",
        "/health",
        "/ready",
        "/api/build_info",
    ):
        assert httpx.get(gateway.url + path).status_code == 200


def test_a_page_of_another_origin_is_refused_unless_it_is_allowed(http, gateway):
    answers = {
        o: http.get("/v1/models", headers={"origin": o})
        for o in (gateway.url, "https://app.example", "https://b.example", "null")
    }
    assert [answer.status_code for answer in answers.values()] == [200, 200, 403, 403]
    assert (
        answers["https://app.example"].headers["access-control-allow-origin"]
        == "https://app.example"
    )
    with pytest.raises(InvalidStatus, match="403"):
        gateway.socket("/v1/stream", origin="https://b.example").__enter__()


def test_bodies_and_messages_have_a_limit(http, gateway):
    assert (
        http.post("/v1/audio/speech", json={"input": "a", "model": "x" * 10**6}).status_code == 413
    )
    assert "100000" in http.post("/v1/audio/speech", json={"input": "a" * 100_001}).json()["detail"]
    with gateway.socket("/v1/stream") as socket, pytest.raises(ConnectionClosedError):
        socket.send("x" * 1_000_001)
        socket.recv(5)


def test_in_process_it_clones_limits_each_key_logs_no_key_and_stops_cleanly(
    tiny_pocket, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path))
    clip_samples(clip := tmp_path / "clip.wav", 2)
    (keys := tmp_path / "keys").write_text(
        f"# ours\n\n{KEY}\n {OTHER_KEY} \n", "utf-16", newline="\r\n"
    )
    flags = (
        "--local",
        "--model",
        tiny_pocket.bundle.folder,
        "--api-key-file",
        keys,
        "--max-connections=2",
        "--max-requests=15",
    )
    with serving(*flags, keys="", stderr=subprocess.PIPE) as gateway, ExitStack() as stack:
        http = stack.enter_context(
            httpx.Client(base_url=gateway.url, params={"token": KEY}, timeout=30)
        )
        assert gateway.grpc is None and not psutil.Process(gateway.process.pid).children()
        added = http.put(
            "/v1/voices/alloy", content=clip.read_bytes()
        )  # a name of OpenAI's is ours once it is added
        assert (added.status_code, added.json()["voices"][-1]["name"]) == (201, "alloy")
        asked = {"input": TEXT, "seed": 1, "response_format": "pcm"}
        alloy, ash, alba = (
            http.post("/v1/audio/speech", json=asked | {"voice": v}).content
            for v in ("alloy", "ash", "alba")
        )
        assert len(alloy) > 20_000 and alloy[:9600] != ash[:9600] and len(ash) == len(alba)
        assert "not audio" in http.put("/v1/voices/cy", content=b"words").json()["detail"]
        assert [voice["name"] for voice in http.delete("/v1/voices/alloy").json()["voices"]] == [
            "alba",
            "jean",
        ]

        with gateway.socket("/v1/stream") as socket, gateway.socket("/v1/stream"):
            send(socket, *turn("a", TEXT), {"type": "end", "id": "a"})
            assert until(socket, "done")[-1]["reason"] == "complete"
            assert "2 connections" in http.get("/v1/models").json()["detail"]
        wait_until(lambda: "15 requests a minute" in http.get("/v1/models").text, 5)
        assert http.get("/v1/models", params={"token": OTHER_KEY}).status_code == 200
        gateway.process.terminate()
        status, log = gateway.process.wait(20), gateway.process.stderr.read()
        assert (status, {json.loads(line)["level"] for line in log.splitlines()}) == (0, {"info"})
        assert "stream ended" in log and KEY not in log and "Please" not in log


def test_with_no_key_it_is_for_this_machine_alone(bundle):
    environment = os.environ | {"TRITONE_API_KEYS": ""}
    refused = tritone("serve", "--host=0.0.0.0", *FREE_PORTS, env=environment, text=True)
    assert refused.returncode == 1 and "will not listen on 0.0.0.0 with no key" in refused.stderr
    with serving("--local", keys="") as gateway:
        assert (
            httpx.get(f"{gateway.url}/v1/models", headers={"origin": gateway.url}).status_code
            == 200
        )
        renamed = {"origin": "http://b.example", "host": "b.example"}
        assert httpx.get(f"{gateway.url}/v1/models", headers=renamed).status_code == 403


@pytest.mark.parametrize(
    ("flags", "keys", "hosts"),
    [
        ([], "", ("127.0.0.1", "0.0.0.0")),  # as before there was a gateway
        (["--no-auth"], "", ("0.0.0.0", "0.0.0.0")),
        ([], KEY, ("0.0.0.0", "127.0.0.1")),
        (["--triton-host=10.0.0.2"], KEY, ("0.0.0.0", "10.0.0.2")),
    ],
)
def test_a_public_host_opens_no_way_round_the_keys(flags, keys, hosts, monkeypatch):
    monkeypatch.setenv("TRITONE_API_KEYS", keys)
    monkeypatch.setattr(exposure, "_listen", lambda host, port: host)
    assert exposure.exposure(parser().parse_args(["serve", "--host=0.0.0.0", *flags]))[1:] == hosts
