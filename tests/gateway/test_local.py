"""`tritone serve --local`: the gateway and the engine in one process, from its start to its end."""

import json
import subprocess

import httpx
import psutil

from helpers.serving import KEY, OTHER_KEY, TEXT, send, serving, until
from helpers.support import clip_samples, wait_until


def test_it_clones_limits_each_key_logs_no_key_and_stops_cleanly(
    tiny_pocket, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path))
    clip = tmp_path / "clip.wav"
    clip_samples(clip, 2)
    key_file = tmp_path / "keys"
    key_file.write_text(f"# ours\n\n{KEY}\n {OTHER_KEY} \n", "utf-16", newline="\r\n")
    flags = [
        "--local",
        f"--model={tiny_pocket.bundle.folder}",
        f"--api-key-file={key_file}",
        "--max-connections=2",
        "--max-requests=17",
    ]

    # The steps share one server and one key's quota, so their order matters.
    with (
        serving(*flags, keys="", stderr=subprocess.PIPE) as gateway,
        httpx.Client(base_url=gateway.url, params={"token": KEY}, timeout=30) as http,
    ):
        assert gateway.grpc is None
        assert not psutil.Process(gateway.process.pid).children()

        check_that_a_voice_can_be_added_and_removed(http, clip)
        check_the_limit_on_connections(gateway, http)
        check_the_limit_on_requests(http)
        check_that_it_stops_with_a_clean_log(gateway.process)


def check_that_a_voice_can_be_added_and_removed(http, clip):
    def speak(voice):
        body = {"input": TEXT, "seed": 1, "response_format": "pcm", "voice": voice}
        return http.post("/v1/audio/speech", json=body).content

    added = http.put("/v1/voices/alloy", content=clip.read_bytes())
    assert added.status_code == 201
    assert added.json()["voices"][-1]["name"] == "alloy"

    # Both alloy and ash are OpenAI's names. Now alloy is ours, and ash still means the default.
    alloy = speak("alloy")
    ash = speak("ash")
    default = speak("alba")
    assert len(alloy) > 20_000
    assert alloy[:9600] != ash[:9600]
    assert len(ash) == len(default)

    assert speak("voices/alloy.wav")[:9600] == alloy[:9600], "a path finds a voice by its stem"
    check_that_only_a_key_shows_open_webui_a_stored_voice(http)

    assert "not audio" in http.put("/v1/voices/cy", content=b"words").json()["detail"]

    remaining = http.delete("/v1/voices/alloy").json()["voices"]
    assert [voice["name"] for voice in remaining] == ["alba", "jean"]


def check_the_limit_on_connections(gateway, http):
    with gateway.socket("/v1/stream") as socket, gateway.socket("/v1/stream"):
        send(
            socket,
            {"type": "start", "id": "a"},
            {"type": "text", "id": "a", "text": TEXT},
            {"type": "end", "id": "a"},
        )
        assert until(socket, "done")[-1]["reason"] == "complete"
        assert "2 connections" in http.get("/v1/models").json()["detail"]


def check_the_limit_on_requests(http):
    wait_until(lambda: "17 requests a minute" in http.get("/v1/models").text, 5)
    assert http.get("/v1/models", params={"token": OTHER_KEY}).status_code == 200


def check_that_it_stops_with_a_clean_log(process):
    process.terminate()
    assert process.wait(20) == 0

    log = process.stderr.read()
    assert {json.loads(line)["level"] for line in log.splitlines()} == {"info"}
    assert "stream ended" in log
    assert KEY not in log
    assert "Please" not in log


def check_that_only_a_key_shows_open_webui_a_stored_voice(http):
    url = str(http.base_url).rstrip("/")
    with_key = [voice["id"] for voice in http.get("/v1/audio/voices").json()["voices"]]
    without_key = [voice["id"] for voice in httpx.get(f"{url}/v1/audio/voices").json()["voices"]]

    assert "alba" in without_key
    assert with_key == [*without_key, "alloy"]
    assert httpx.get(f"{url}/v1/audio/models").json()["models"][0]["id"]
