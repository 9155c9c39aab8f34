"""Operating our models in a `tritonserver` that our launcher did not start, with faults put into its codec."""

import json
import locale
import os
from contextlib import ExitStack, suppress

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
from tritone_backend.triton import loading
from tritone_loadtest.soak.usage import scrape

FAULTY_CODEC = """
import pathlib, time
from tritone_backend.triton.stage import StageModel
class TritonPythonModel(StageModel):
    stage = "codec"
    def initialize(self, args):
        super().initialize(args)
        real, fault = self._run, pathlib.Path(args["model_repository"]).parents[1] / "fault"
        with fault.with_name("encoding").open("w") as file:
            file.write(file.encoding)
        def run(operation, arrays):
            while (asked := fault.read_text()) == "hang":
                time.sleep(0.05)
            outputs = real(operation, arrays)
            return outputs | {"audio": outputs["audio"] * float(asked or 1)}
        self._run = run
"""
KEY = {"TRITONE_CONTROL_KEY": "sesame"}


class Own:
    def __init__(self, folder, process, url, metrics):
        self.folder, self.process, self.url, self.metrics = folder, process, url, metrics
        self.client, self.fault = (
            Client(url, model="a_tts", retries=0),
            (folder / "fault").write_text,
        )

    def run(self, *command, **variables):
        return tritone(
            *command, "--url", self.url, "--model=a_tts", env=os.environ | variables, text=True
        )

    def speaks(self):
        with suppress(TritoneError):
            return self.client.speak("Hello.").reason


@pytest.fixture(scope="module")
def running(bundle, tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("own"), free_ports(1)
    assert (
        tritone(
            "build", "builtin", "--repository", folder / "models", "--prefix=a", "--slots=2"
        ).returncode
        == 0
    )
    (folder / "models" / "a_codec" / "1" / "model.py").write_text(FAULTY_CODEC)
    (folder / "fault").touch()
    flags = [
        "--model-control-mode=explicit",
        "--load-model=*",
        "--exit-timeout-secs=1",
        "--allow-metrics=true",
    ]
    flags += ["--allow-gpu-metrics=false", "--metrics-address=127.0.0.1", f"--metrics-port={port}"]
    variables = KEY | {"TRITONE_STALL_TIMEOUT_S": "6", "TRITONE_MAX_LOAD": "1000"}
    with stock_triton(folder, folder / "models", *flags, **variables) as (process, url):
        own = Own(folder, process, url, f"127.0.0.1:{port}")
        with own.client:
            wait_until(own.speaks, 120)
            yield own


@pytest.fixture
def own(running):
    yield running
    running.fault("")
    wait_until(running.speaks)


@pytest.mark.parametrize(
    ("fault", "cause"), [("nan", "not numbers"), ("x", "ValueError"), ("hang", "not answered")]
)
def test_a_stage_that_fails_ends_its_streams_and_the_probe_says_so(own, fault, cause):
    before = scrape(own.metrics)["endings_total.internal"]
    own.fault(fault)
    with pytest.raises(InternalError, match=cause):
        own.client.speak(SENTENCE)
    assert (probed := own.run("probe")).returncode == 1 and cause in probed.stderr
    wait_until(lambda: not scrape(own.metrics)["ready"])
    assert scrape(own.metrics)["endings_total.internal"] == before + 1
    own.fault("")
    wait_until(lambda: own.run("probe").returncode == 0 and has_free_slots(own.client, 2))


def test_a_stall_sends_newcomers_away_and_is_counted_as_an_underrun(own):
    before = scrape(own.metrics)["underruns_total"]
    with own.client.stream(SENTENCE * 3) as stream:
        next(stream)
        own.fault("hang")
        wait_until(lambda: scrape(own.metrics)["headroom_seconds"] == 0)
        wait_until(lambda: not scrape(own.metrics)["ready"])
        with pytest.raises(BusyError, match="codec stage has not answered"):
            own.client.speak("Hello.")
        own.fault("")
        wait_until(lambda: scrape(own.metrics)["underruns_total"] > before)


def test_a_full_server_is_ready_and_a_draining_one_is_not_until_it_resumes(own, bundle):
    with ExitStack() as stack:
        wait_until(lambda: has_free_slots(own.client, 2))
        for _ in range(2):
            hold_slot(own.client, stack)
        assert own.run("probe").stdout == f"ready: 2 streams open, bundle {bundle.sha256}\n"
        assert (
            "needs this server's TRITONE_CONTROL_KEY"
            in own.run("drain", TRITONE_CONTROL_KEY="other").stderr
        )
        assert "2 streams are still open" in own.run("drain", "--timeout=0", **KEY).stderr
        assert "draining" in own.run("probe").stderr
    assert own.run("drain", **KEY).returncode == 0
    with pytest.raises(BusyError, match="draining"):
        own.client.speak("Hello.")
    assert own.run("drain", "--resume", **KEY).returncode == 0 and own.speaks()


def test_our_models_reload_alone_even_if_one_is_dead_and_an_end_that_never_comes_is_a_runaway(own):
    """The steps are those of docs/operating.md. The new bundle has its ending suppressed."""
    manifest = own.folder / "models" / "a_tts" / "1" / "bundle" / "manifest.json"
    changed = json.loads(manifest.read_text())
    changed["config"]["tts_config"]["final_padding"] = 10**6
    manifest.write_text(json.dumps(changed))
    next(
        stub
        for stub in psutil.Process(own.process.pid).children()
        if "a_depth" in stub.cmdline()[1]
    ).kill()
    assert "not healthy" in own.run("probe").stderr

    assert own.run("drain", **KEY).returncode == 0
    with grpcclient.InferenceServerClient(own.url) as triton:
        names = [f"a_{name}" for name in ("tts", "frame", "temporal", "depth", "codec", "voices")]
        for name in names:
            triton.unload_model(name)
        with pytest.raises(UnavailableError):
            own.client.speak("Hello.")
        for name in reversed(names):
            triton.load_model(name, client_timeout=60)
    assert (
        Bundle.open(manifest.parent).sha256 in own.run("probe").stdout
        and own.process.poll() is None
    )

    speech = own.client.speak("Your parcel arrives tomorrow.")
    assert speech.reason == "runaway" and speech.duration_s < 25
    wait_until(
        lambda: scrape(own.metrics)["endings_total.runaway"] == 1 and has_free_slots(own.client, 2)
    )


def test_a_model_reads_text_files_as_utf8_as_torchs_compiler_expects(own):
    assert (own.folder / "encoding").read_text().lower() == "utf-8"


def test_a_system_with_no_utf8_locale_keeps_the_one_that_it_has(monkeypatch):
    before = locale.setlocale(locale.LC_CTYPE)
    monkeypatch.setattr(loading, "_UTF8_LOCALES", ["absent.UTF-8"])
    loading.default_to_utf8()
    assert locale.setlocale(locale.LC_CTYPE) == before
