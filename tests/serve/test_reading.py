"""A server's lexicon and its languages, on every kind of route."""

import json

import httpx
import numpy as np
import pytest

from helpers.serving import decoded, of_type, send, serving, until
from helpers.support import stock_triton, tritone
from tritone import Client, InvalidError

SPEECH = "/v1/audio/speech"
WRITTEN = "Zz Top"
SAID = "please stay on the line while I look that up for you"


@pytest.fixture(scope="module")
def lexicon(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "our words.txt"
    path.write_text(f"{WRITTEN}={SAID}\n", "utf-8")
    return path


@pytest.fixture(scope="module")
def running(bundle, lexicon):
    with serving(
        "--inline-stages", "--lexicon", lexicon.name, keys="", cwd=lexicon.parent
    ) as served:
        yield served


@pytest.fixture(scope="module")
def http(running):
    with httpx.Client(base_url=running.url, timeout=60, trust_env=False) as client:
        yield client


def says_the_long_form(wav):
    samples, rate = decoded(wav)
    return len(samples) / rate > 2


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (SPEECH, {"input": WRITTEN, "response_format": "wav"}),
        ("/api/post/speech/tts", {"text": WRITTEN, "only_audio": True}),
        ("/api/tts_streaming", {"text": WRITTEN}),
    ],
)
def test_the_lexicon_reaches_each_dialect(http, route, body):
    assert says_the_long_form(http.post(route, json=body).content)


def test_a_requests_pronunciation_goes_on_top(http):
    body = {"input": WRITTEN, "response_format": "wav", "pronunciations": {"zz top": "no"}}
    assert not says_the_long_form(http.post(SPEECH, json=body).content)


def test_say_takes_a_lexicon_in_process_and_to_a_running_server(server, client, lexicon):
    for where in (["--local"], ["--url", server.address()]):
        result = tritone("say", WRITTEN, "--lexicon", lexicon, "-o", "-", *where)
        assert says_the_long_form(result.stdout), result.stderr


def test_your_own_triton_finds_its_lexicon_beside_the_model(bundle, lexicon, tmp_path):
    models = tmp_path / "models"
    tritone("build", "builtin", "--repository", models, "--slots=1").check_returncode()
    (models / "tts" / "words.txt").write_bytes(lexicon.read_bytes())

    with (
        stock_triton(tmp_path, models, "--exit-timeout-secs=1", TRITONE_LEXICON="words.txt") as (
            _,
            url,
        ),
        Client(url, retries=100) as client,
    ):
        assert client.speak(WRITTEN).duration_s > 2


def test_a_language_that_the_model_lacks_is_refused_on_our_own_routes(running, http):
    cause = "does not speak spanish: it has auto, english"
    with Client(running.grpc) as client, pytest.raises(InvalidError, match=cause):
        client.speak("Hola.", language="es")

    with running.socket("/v1/stream") as socket:
        send(socket, {"type": "start", "language": "es"}, {"type": "end"})
        assert cause in until(socket, "error")[-1]["message"]

    answer = http.post(SPEECH, json={"input": "Hola.", "language": "es"})
    assert answer.status_code == 400
    assert cause in answer.text


@pytest.mark.parametrize("field", [{"model": "tts-1"}, {"stream": True}])
@pytest.mark.parametrize("language", ["es", "klingon"])
def test_it_is_a_hint_from_openais_and_naris_clients(http, field, language):
    body = {"input": "It is 5.", "seed": 1, "response_format": "pcm", **field}

    hinted = http.post(SPEECH, json=body | {"language": language})

    assert hinted.status_code == 200
    assert len(hinted.content) == len(http.post(SPEECH, json=body).content)


def test_it_is_a_hint_on_naris_socket(running):
    with running.socket("/v1/audio/speech/ws") as socket:
        send(
            socket,
            {"type": "request.start", "language": "Spanish"},
            {"type": "input_text.append", "sequence": 0, "text": "Yes."},
            {"type": "input_text.end", "sequence": 1},
        )
        events = [json.loads(frame) for frame in socket if isinstance(frame, str)]

    assert of_type(events, "response.done")


def test_volume_works_over_http(http):
    def peak(**options):
        body = {"input": "Yes.", "seed": 1, "response_format": "pcm", **options}
        return np.frombuffer(http.post(SPEECH, json=body).content, "<i2").max()

    assert peak(volume=0.5) == pytest.approx(peak() / 2, rel=0.01)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Your PIN is 4821.", "4821"),
        ("It is spelled B-A-K-E-R.", "spelledbaker"),
        ("When you have finished, press #.", "presspound"),
    ],
)
def test_a_recogniser_hears_it_down_a_telephone_line(http, recogniser, text, expected):
    for seed in range(3):
        body = {"input": text, "seed": seed, "response_format": "mulaw", "sample_rate": 8000}
        samples, rate = decoded(http.post(SPEECH, json=body).content, "mulaw")

        heard = recogniser.transcribe(samples, rate)

        assert rate == 8000
        assert expected in "".join(filter(str.isalnum, heard.lower())), heard
