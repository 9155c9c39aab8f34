"""`--no-inline-stages`: any profile can keep its stages as Triton models."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import tritonclient.grpc as triton

from helpers.support import SENTENCE, decibels, tritone
from tritone import Client
from tritone_backend import LocalEngine
from tritone_backend.families.registry import int8_plan
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_bench.own_server import own_server
from tritone_cli.arguments import parser
from tritone_cli.commands import bench
from tritone_cli.target import reach

FLAGS = "--profile=latency", "--no-inline-stages"
TEXTS = SENTENCE, "Your table is ready."


def calls_of_the_codec_model(address):
    with triton.InferenceServerClient(address) as client:
        return client.get_inference_statistics("codec").model_stats[0].inference_count


def speak_together(speaker):
    with ThreadPoolExecutor(len(TEXTS)) as callers:
        return list(callers.map(lambda text: speaker.speak(text, seed=1), TEXTS))


def test_only_the_new_setting_overrules_a_profile(monkeypatch):
    monkeypatch.setenv("TRITONE_INLINE_STAGES", "False")
    parameters = {"bundle": "some", "profile": "latency"}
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
    assert settings.codec_workers == 1  # calls side by side can hang a Triton model's caller
    assert bool(int8_plan(settings, bundle, "codec")) == (profile == "throughput")
    with (
        launch(settings, voices=False, warm_up=False) as server,
        Client(server.address()) as client,
    ):
        speeches = speak_together(client)
        assert calls_of_the_codec_model(server.address()) > 0
    heard = [recogniser.transcribe(speech.audio, speech.sample_rate) for speech in speeches]
    assert recogniser.error_rate(TEXTS, heard) <= 0.1


@pytest.mark.parametrize(
    ("model", "profile"), [("tiny_pocket", "latency"), ("tiny_custom", "throughput")]
)
def test_int8_stages_speak_the_same_as_models_and_inline(request, model, profile):
    bundle = request.getfixturevalue(model).bundle
    shared = {"slots": 2, "profile": profile, "max_load": 1000}
    with LocalEngine(bundle, Settings(**shared)) as engine:
        expected = speak_together(engine)
    settings = Settings(str(bundle.folder), no_inline_stages=True, **shared)
    with (
        launch(settings, voices=False, warm_up=False) as server,
        Client(server.address()) as client,
    ):
        speeches = speak_together(client)
        assert calls_of_the_codec_model(server.address()) > 0
    for inline, apart in zip(expected, speeches, strict=True):
        assert decibels(inline.audio, apart.audio) > 40


def test_the_commands_pass_it_to_the_server_that_they_start(bundle):
    with own_server(parser().parse_args(["soak", *FLAGS])) as (served, _):  # by `tritone serve`
        assert calls_of_the_codec_model(served.grpc) > 0
    with ExitStack() as stack:
        target = reach(parser().parse_args(["loadtest", *FLAGS]), stack)
        assert calls_of_the_codec_model(target.url) > 0
    assert not bench._settings(parser().parse_args(["bench", *FLAGS])).inline


@pytest.mark.parametrize("command", ["serve", "bench", "loadtest", "soak", "score"])
def test_the_two_flags_exclude_each_other(command, capsys):
    with pytest.raises(SystemExit):
        parser().parse_args([command, "--inline-stages", "--no-inline-stages"])
    assert "not allowed with" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["serve", "--local"], ["loadtest", "--url=127.0.0.1:0"]])
def test_it_is_refused_where_no_triton_is_started(command):
    result = tritone(*command, "--no-inline-stages", text=True)
    assert result.returncode == 1
    assert "--no-inline-stages" in result.stderr
