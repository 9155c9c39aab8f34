"""`--no-inline-stages`: any profile can keep its stages as Triton models."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tritonclient.grpc as triton

from helpers.support import SENTENCE, decibels
from tritone import Client
from tritone_backend import LocalEngine
from tritone_backend.cores import cores
from tritone_backend.engine.profiles import policy
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_cli.commands import bench
from tritone_cli.parser import build_parser
from tritone_cli.target import open_target
from tritone_loadtest.soak.run import Soak

FLAGS = "--profile=latency", "--no-inline-stages"
TEXTS = SENTENCE, "Your table is ready."


def calls_of_the_codec_model(address):
    with triton.InferenceServerClient(address) as client:
        statistics = client.get_inference_statistics("codec")
    return statistics.model_stats[0].inference_count


def speak_together(speaker):
    with ThreadPoolExecutor(len(TEXTS)) as callers:
        calls = [callers.submit(speaker.speak, text, seed=1) for text in TEXTS]
    return [call.result() for call in calls]


def speak_through_the_stages_models(settings):
    with (
        launch(settings, voices=False, warm_up=False) as server,
        Client(server.address()) as client,
    ):
        speeches = speak_together(client)
        assert calls_of_the_codec_model(server.address()) > 0
    return speeches


def test_only_no_inline_stages_overrules_a_profile(monkeypatch):
    parameters = {"bundle": "some", "profile": "latency"}

    monkeypatch.setenv("TRITONE_INLINE_STAGES", "False")
    assert Settings.read(parameters).inline

    monkeypatch.setenv("TRITONE_NO_INLINE_STAGES", "True")
    assert not Settings.read(parameters).inline

    with pytest.raises(ValueError, match="cannot both be set"):
        Settings.read(parameters | {"inline_stages": "true"})


@pytest.mark.parametrize("profile", ["latency", "balanced", "throughput"])
def test_each_profile_is_understood_through_the_stages_models(bundle, recogniser, profile):
    settings = Settings(
        str(bundle.folder), slots=2, profile=profile, no_inline_stages=True, max_load=1000
    )
    assert settings.codec_workers == 1  # Calls side by side can hang a Triton model's caller.
    assert policy(settings).codec_batch == min(cores(), 2)

    speeches = speak_through_the_stages_models(settings)

    heard = [recogniser.transcribe(speech.audio, speech.sample_rate) for speech in speeches]
    assert recogniser.error_rate(TEXTS, heard) <= 0.1


@pytest.mark.parametrize(
    ("model", "profile"), [("tiny_pocket", "latency"), ("tiny_custom", "throughput")]
)
def test_int8_stages_speak_the_same_as_models_and_inline(request, model, profile):
    bundle = request.getfixturevalue(model).bundle
    shared = {"slots": 2, "profile": profile, "max_load": 1000}
    with LocalEngine(bundle, Settings(**shared)) as engine:
        inline_speeches = speak_together(engine)

    settings = Settings(str(bundle.folder), no_inline_stages=True, **shared)
    speeches = speak_through_the_stages_models(settings)

    for inline, apart in zip(inline_speeches, speeches, strict=True):
        assert decibels(inline.audio, apart.audio) > 40


def test_loadtest_passes_it_to_the_server_that_it_starts(bundle):
    args = build_parser().parse_args(["loadtest", *FLAGS])

    with open_target(args) as target:
        assert calls_of_the_codec_model(target.url) > 0


def test_soak_passes_it_through_serve_to_triton(tritone_here, bundle, monkeypatch):
    calls = []

    def look_and_interrupt(_soak, served, _seed):
        calls.append(calls_of_the_codec_model(served.grpc))
        raise KeyboardInterrupt

    monkeypatch.setattr(Soak, "__init__", look_and_interrupt)

    assert tritone_here("soak", *FLAGS).status == 130
    assert calls[0] > 0


def test_bench_passes_it_to_its_servers_settings():
    args = build_parser().parse_args(["bench", *FLAGS])

    assert not bench._settings(args).inline


@pytest.mark.parametrize("command", ["serve", "bench", "loadtest", "soak", "score"])
def test_the_two_flags_exclude_each_other(command, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--inline-stages", "--no-inline-stages"])

    assert "not allowed with" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["serve", "--local"], ["loadtest", "--url=127.0.0.1:0"]])
def test_it_is_refused_where_no_triton_is_started(tritone_here, command):
    result = tritone_here(*command, "--no-inline-stages")

    assert result.status == 1
    assert "--no-inline-stages" in result.stderr
