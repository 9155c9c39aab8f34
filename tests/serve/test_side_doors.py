"""The ways round the gateway, each tried on a real server with default flags."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from helpers.serving import serving
from helpers.support import SENTENCE
from tritone import Client
from tritone_loadtest.soak.usage import scrape

ALLOWED = "https://app.example"
LISTING = {"inputs": [{"name": "ACTION", "datatype": "BYTES", "shape": [1, 1], "data": ["list"]}]}


@pytest.fixture(scope="module")
def running(bundle):
    with serving(f"--allow-origin={ALLOWED}", keys="") as started:
        yield started


@pytest.fixture
def triton_http(running):
    with httpx.Client(base_url=f"http://{running.triton_http}/v2") as client:
        yield client


@pytest.mark.parametrize("header", ["Origin", "origin"])
def test_a_page_of_another_site_cannot_reach_the_voices(triton_http, header):
    def list_from(origin):
        return triton_http.post("/models/voices/infer", json=LISTING, headers={header: origin})

    assert "pages of this origin may not call" in list_from("https://b.example").text
    assert list_from("null").is_error
    assert list_from(ALLOWED).is_success


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
@pytest.mark.parametrize(
    "forged", [{}, {"Host": "a", "host": "a", "user-agent": "a"}, {"parameters": {"Host": "a"}}]
)
def test_nor_by_the_route_that_forwards_no_header(triton_http, route, forged):
    answer = triton_http.post(f"/models/voices/{route}", json={"ACTION": "list", **forged})

    assert "not generate" in answer.text


def test_stock_clients_still_reach_the_voices(running):
    for module, address in [(grpcclient, running.grpc), (httpclient, running.triton_http)]:
        action = module.InferInput("ACTION", [1, 1], "BYTES")
        action.set_data_from_numpy(np.array([[b"list"]], object))
        with module.InferenceServerClient(address) as triton:
            listing = triton.infer("voices", [action]).as_numpy("VOICES")
        assert json.loads(listing[0])[0]["preset"]


@pytest.mark.parametrize("model", ["temporal", "depth", "codec", "frame"])
def test_only_tts_may_call_a_stage(running, bundle, model):
    """For the codec, this is a call that would reset the first stream's state."""
    codes = [1, 1 + bundle.lookahead_frames, bundle.config["dep_q"]]
    layout = [["rows", "i", [1]], ["fresh", "i", [1]], ["codes", "i", codes]]
    arrays = {
        "OP": np.frombuffer(json.dumps(["step", layout]).encode(), np.uint8),
        "INTS": np.array([0] + [1] * 100, np.int64),
        "FLOATS": np.zeros(1, np.float32),
    }
    inputs = []
    for name, array in arrays.items():
        tensor = grpcclient.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        inputs.append(tensor.set_data_from_numpy(array))

    with (
        grpcclient.InferenceServerClient(running.grpc) as triton,
        pytest.raises(InferenceServerException, match="only the tts model may call it"),
    ):
        triton.infer(model, inputs)


@pytest.mark.parametrize(
    "call",
    [
        "get_system_shared_memory_status",
        "get_model_repository_index",
        "get_log_settings",
        "get_trace_settings",
    ],
)
def test_the_apis_that_we_do_not_use_are_shut(running, call):
    for module, address in [(grpcclient, running.grpc), (httpclient, running.triton_http)]:
        with module.InferenceServerClient(address) as triton:
            assert triton.is_model_ready("tts")
            with pytest.raises(InferenceServerException, match="restricted"):
                getattr(triton, call)()


def test_the_wheels_triton_says_so_when_it_listens_beyond_loopback(bundle):
    flags = "--triton-host=0.0.0.0", "--inline-stages"
    with serving(*flags, stderr=subprocess.PIPE) as public:
        first_line = public.process.stderr.readline()

    assert "published flaws" in first_line
    assert "run the container" in first_line


@pytest.mark.parametrize("path", ["/v1/voices", "/ready", "/"])
def test_a_site_that_points_its_name_at_this_machine_can_read_nothing(running, path):
    def status_for(**headers):
        return httpx.get(running.url + path, headers=headers).status_code

    assert status_for(host="b.example:8080") == 403
    assert status_for(host="localhost:8080") == 200
    assert status_for(host="app.example") == 200
    assert status_for(host="b.example", via="1.1 proxy") == 200


def test_a_flood_of_ready_checks_hardly_reaches_the_engine(running):
    def requests_so_far():
        with grpcclient.InferenceServerClient(running.grpc) as triton:
            return triton.get_inference_statistics("tts").model_stats[0].inference_count

    def check_often(_):
        with httpx.Client() as http:
            return {http.get(f"{running.url}/ready").status_code for _ in range(100)}

    before = requests_so_far()
    with ThreadPoolExecutor(8) as callers:
        assert set().union(*callers.map(check_often, range(8))) == {200}

    assert requests_so_far() - before < 800 / 4
    with Client(running.grpc) as client:
        assert client.speak(SENTENCE).reason == "complete"
    assert scrape(running.metrics)["ready"]
