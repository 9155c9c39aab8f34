"""Finished files over HTTP, and what the routes say of themselves."""

import io
import json
import wave

import httpx
import numpy as np
import pytest
import soundfile
from openai import OpenAI

from helpers.serving import KEY, TEXT, decoded, stated_duration_s
from tritone import InvalidError
from tritone_gateway import audio_file
from tritone_gateway.audio import AudioFormat, Encoder

SPEECH = "/v1/audio/speech"

# AAC has no way to mark its encoder's delay and its last frame's padding, of 43 ms each.
TOLERANCES_S = {"wav": 0.001, "flac": 0.001, "mp3": 0.001, "opus": 0.01, "aac": 0.09}


@pytest.mark.parametrize("text", ["Yes.", f"{TEXT} <break time='3s'/> {TEXT * 2}"], ids=len)
def test_a_finished_file_states_its_true_length(http, text):
    request = {"input": text, "seed": 1, "stream": False}
    true_s = len(http.post(SPEECH, json=request | {"response_format": "pcm"}).content) / 48_000

    for name, tolerance_s in TOLERANCES_S.items():
        answer = http.post(SPEECH, json=request | {"response_format": name})
        assert int(answer.headers["content-length"]) == len(answer.content)
        assert stated_duration_s(answer.content) == pytest.approx(true_s, abs=tolerance_s), name

        if name == "wav":
            with wave.open(io.BytesIO(answer.content)) as file:
                assert file.getnframes() / file.getframerate() == true_s


def test_a_flac_that_the_openai_sdk_saves_opens(gateway, tmp_path):
    sdk = OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY)
    speech = sdk.audio.speech.create(model="tts-1", voice="ash", input=TEXT, response_format="flac")
    speech.write_to_file(tmp_path / "speech.flac")

    samples, rate = soundfile.read(tmp_path / "speech.flac")
    assert 2 < len(samples) / rate < 4.5


def test_evening_out_an_aac_files_frames_leaves_its_sound_alone():
    loud_then_silent = np.random.default_rng(0).normal(0, 4000, 48_000).astype(np.int16)
    loud_then_silent[24_000:] = 0
    audio_format = AudioFormat("aac", 24_000)
    streamed = Encoder(audio_format).encode(loud_then_silent, 24_000, last=True)

    with audio_file.AudioFile(audio_format) as file:
        file.write(loud_then_silent, 24_000)
        file.finish()
        finished = b"".join(file.blocks())

    assert np.array_equal(decoded(finished)[0], decoded(streamed)[0])


def test_a_file_has_a_longest_length():
    with (
        audio_file.AudioFile(AudioFormat("flac", 8000)) as file,
        pytest.raises(InvalidError, match="limit of 4 hours"),
    ):
        file.write(np.zeros(4 * 3600 + 1, np.int16), sample_rate=1)


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_a_body_is_read_as_json_whatever_it_is_called(http, content_type):
    headers = {"content-type": content_type} if content_type else {}
    body = json.dumps({"input": "", "response_format": "pcm"})
    assert http.post(SPEECH, content=body, headers=headers).content == bytes(4800)

    refused = http.post(SPEECH, content="input=Hello", headers=headers)
    assert "the body must be JSON" in refused.json()["detail"]


def test_each_post_answers_as_the_openapi_document_says(http, gateway):
    document = http.get("/openapi.json").json()
    posts = {path: each["post"] for path, each in document["paths"].items() if "post" in each}
    assert len(posts) == 9
    assert '"422"' not in json.dumps(document)

    for path, post in posts.items():
        reference = post["requestBody"]["content"]["application/json"]["schema"]["$ref"]
        fields = document["components"]["schemas"][reference.rpartition("/")[2]]["properties"]
        example = {name: each["examples"][0] for name, each in fields.items() if "examples" in each}

        url = gateway.url + path.format(voice_id="default")
        answers = [http.post(url, json=example), http.post(url, json={}), httpx.post(url, json={})]
        assert [answer.status_code for answer in answers] == [200, 400, 401], path
        for answer in answers:
            media_type, _, _ = answer.headers["content-type"].partition(";")
            assert media_type in post["responses"][str(answer.status_code)]["content"], path

    assert "application/json" not in posts[SPEECH]["responses"]["200"]["content"]
