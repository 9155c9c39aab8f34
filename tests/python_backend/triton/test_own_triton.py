"""Operating our models in a `tritonserver` that our launcher did not start, with a faulty codec."""

import json
import locale
import os
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import tritonclient.grpc as grpcclient

from helpers.support import (
    SENTENCE,
    free_ports,
    has_free_slots,
    hold_slot,
    stock_triton,
    tritone,
    wait_until,
)
from tritone import BusyError, Client, InternalError, TritoneError, UnavailableError
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.launcher.server import model_repository
from tritone_backend.triton import loading
from tritone_loadtest.soak.usage import scrape

CONTROL_KEY = "sesame"

# The real codec, which reads the file `fault` on each call. It waits while that says "hang", and
# otherwise multiplies its audio by the number there.
FAULTY_CODEC = """
import pathlib
import time

from tritone_backend.triton.stage import StageModel


class TritonPythonModel(StageModel):
    stage = "codec"

    def initialize(self, args):
        super().initialize(args)
        folder = pathlib.Path(args["model_repository"]).parents[1]
        with (folder / "encoding").open("w") as file:
            file.write(file.encoding)

        real_run = self._run

        def run(operation, arrays):
            fault = (folder / "fault").read_text()
            while fault == "hang":
                time.sleep(0.05)
                fault = (folder / "fault").read_text()
            outputs = real_run(operation, arrays)
            return {**outputs, "audio": outputs["audio"] * float(fault or 1)}

        self._run = run
"""


class OwnTriton:
    """A running Triton that has our models under the prefix `a`, and its operator's tools."""

    def __init__(self, folder, process, url, metrics_address):
        self.folder = folder
        self.process = process
        self.url = url
        self.client = Client(url, model="a_tts", retries=0)
        self._metrics_address = metrics_address

    def set_fault(self, fault):
        (self.folder / "fault").write_text(fault)

    def metric(self, name):
        return scrape(self._metrics_address)[name]

    def run(self, *command, key=None):
        environment = dict(os.environ)
        if key:
            environment["TRITONE_CONTROL_KEY"] = key
        return tritone(*command, "--url", self.url, "--model=a_tts", env=environment, text=True)

    def speaks(self):
        try:
            self.client.speak("Hello.")
        except TritoneError:
            return False
        return True


@pytest.fixture(scope="module")
def running(bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    models = folder / "models"
    built = tritone("build", "builtin", "--repository", models, "--prefix=a", "--slots=2")
    assert built.returncode == 0, built.stderr
    (models / "a_codec" / "1" / "model.py").write_text(FAULTY_CODEC)
    (folder / "fault").touch()

    (metrics_port,) = free_ports(1)
    flags = [
        "--model-control-mode=explicit",
        "--load-model=*",
        "--exit-timeout-secs=1",
        "--allow-metrics=true",
        "--allow-gpu-metrics=false",
        "--metrics-address=127.0.0.1",
        f"--metrics-port={metrics_port}",
    ]
    variables = {
        "TRITONE_CONTROL_KEY": CONTROL_KEY,
        "TRITONE_STALL_TIMEOUT_S": "6",
        "TRITONE_MAX_LOAD": "1000",
    }
    with stock_triton(folder, models, *flags, **variables) as (process, url):
        own = OwnTriton(folder, process, url, f"127.0.0.1:{metrics_port}")
        with own.client:
            wait_until(own.speaks, 120)
            yield own


@pytest.fixture
def own(running):
    yield running
    running.set_fault("")
    wait_until(running.speaks)


@pytest.mark.parametrize(
    ("fault", "cause"), [("nan", "not numbers"), ("x", "ValueError"), ("hang", "not answered")]
)
def test_a_stage_that_fails_ends_its_streams_and_the_probe_says_so(own, fault, cause):
    failures_before = own.metric("endings_total.internal")
    own.set_fault(fault)
    with pytest.raises(InternalError, match=cause):
        own.client.speak(SENTENCE)

    probed = own.run("probe")
    assert probed.returncode == 1
    assert cause in probed.stderr
    wait_until(lambda: not own.metric("ready"))
    assert own.metric("endings_total.internal") == failures_before + 1

    own.set_fault("")
    wait_until(lambda: own.run("probe").returncode == 0)
    wait_until(lambda: has_free_slots(own.client, 2))


def test_a_slow_stage_sends_newcomers_away_and_is_counted_as_an_underrun(own):
    underruns_before = own.metric("underruns_total")
    with own.client.stream(SENTENCE * 3) as stream:
        next(stream)
        own.set_fault("hang")
        wait_until(lambda: own.metric("headroom_seconds") == 0)
        wait_until(lambda: not own.metric("ready"))
        with pytest.raises(BusyError, match="codec stage has not answered"):
            own.client.speak("Hello.")

        own.set_fault("")
        wait_until(lambda: own.metric("underruns_total") > underruns_before)


def test_a_full_server_is_ready_and_a_draining_one_is_not_until_it_resumes(own, bundle):
    wait_until(lambda: has_free_slots(own.client, 2))
    with ExitStack() as stack:
        hold_slot(own.client, stack)
        hold_slot(own.client, stack)
        assert own.run("probe").stdout == f"ready: 2 streams open, bundle {bundle.sha256}\n"

        with_the_wrong_key = own.run("drain", key="other")
        assert "needs this server's TRITONE_CONTROL_KEY" in with_the_wrong_key.stderr

        impatient = own.run("drain", "--timeout=0", key=CONTROL_KEY)
        assert "2 streams are still open" in impatient.stderr
        assert "draining" in own.run("probe").stderr

    assert own.run("drain", key=CONTROL_KEY).returncode == 0
    with pytest.raises(BusyError, match="draining"):
        own.client.speak("Hello.")

    assert own.run("drain", "--resume", key=CONTROL_KEY).returncode == 0
    assert own.speaks()


def suppress_the_ending(bundle_folder):
    path = bundle_folder / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["config"]["tts_config"]["final_padding"] = 10**6
    path.write_text(json.dumps(manifest))


def test_our_models_reload_alone_even_if_one_is_dead_and_an_end_that_never_comes_is_a_runaway(own):
    """The steps are those of docs/operating.md."""
    bundle_folder = own.folder / "models" / "a_tts" / "1" / "bundle"
    suppress_the_ending(bundle_folder)

    stubs = psutil.Process(own.process.pid).children()
    (depth_stub,) = [stub for stub in stubs if "a_depth" in stub.cmdline()[1]]
    depth_stub.kill()
    assert "not healthy" in own.run("probe").stderr

    assert own.run("drain", key=CONTROL_KEY).returncode == 0
    names = ["a_tts", "a_frame", "a_temporal", "a_depth", "a_codec", "a_voices"]
    with grpcclient.InferenceServerClient(own.url) as triton:
        for name in names:
            triton.unload_model(name)
        with pytest.raises(UnavailableError):
            own.client.speak("Hello.")
        for name in reversed(names):
            triton.load_model(name, client_timeout=60)
    assert Bundle.open(bundle_folder).sha256 in own.run("probe").stdout
    assert own.process.poll() is None

    speech = own.client.speak("Your parcel arrives tomorrow.")
    assert speech.reason == "runaway"
    assert speech.duration_s < 25
    wait_until(lambda: own.metric("endings_total.runaway") == 1)
    wait_until(lambda: has_free_slots(own.client, 2))


def test_a_model_reads_text_files_as_utf8_as_torchs_compiler_expects(running):
    assert (running.folder / "encoding").read_text().lower() == "utf-8"


def test_a_system_with_no_utf8_locale_keeps_the_one_that_it_has(monkeypatch):
    before = locale.setlocale(locale.LC_CTYPE)
    monkeypatch.setattr(loading, "_UTF8_LOCALES", ["absent.UTF-8"])
    loading.default_to_utf8()
    assert locale.setlocale(locale.LC_CTYPE) == before


def test_where_tts_holds_the_stages_their_own_models_load_nothing(bundle, tmp_path):
    variables = {"TRITONE_BUNDLE": str(bundle.folder), "TRITONE_PROFILE": "latency"}
    with (
        stock_triton(tmp_path, model_repository(), "--exit-timeout-secs=1", **variables) as started,
        Client(started[1], retries=100) as client,
    ):
        assert client.speak("Hello.").reason == "complete"

        holders = []
        for stub in psutil.Process(started[0].pid).children():
            if any("onnxruntime" in region.path for region in stub.memory_maps()):
                holders.append(Path(stub.cmdline()[1]).parents[1].name)
        assert holders == ["tts"]
