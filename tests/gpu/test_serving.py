"""Whole models on the GPU, through a real Triton."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

from helpers.stage_checks import HUB_IDS
from helpers.support import SENTENCE
from tritone import Client
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.launcher.binary import LaunchError, find_triton
from tritone_backend.launcher.server import launch
from tritone_backend.runtimes.gpu.memory import slots_within
from tritone_backend.runtimes.hardware import choose, has_tensorrt
from tritone_backend.settings import Settings
from tritone_bench.random_models.stand_ins import KYUTAI, QWEN, SPEECH_FRAMES
from tritone_build.bundler import build
from tritone_loadtest.prompts import SENTENCES

TEXTS = SENTENCES[:20]


@pytest.fixture(autouse=True)
def installed(tmp_path):
    if not has_tensorrt():
        pytest.skip("TensorRT is not installed")
    try:
        find_triton(tmp_path)
    except LaunchError as error:
        pytest.skip(str(error))


@contextmanager
def served(bundle):
    settings = choose(Settings(str(bundle.folder)))
    assert (settings.runtime, settings.device) == ("tensorrt", "cuda:0")
    with launch(settings) as server, Client(server.address()) as client:
        yield client


def speak_together(client):
    def speak(seed):
        return client.speak(TEXTS[seed], seed=seed)

    with ThreadPoolExecutor(4) as callers:
        speeches = list(callers.map(speak, range(len(TEXTS))))

    for speech, text in zip(speeches, TEXTS, strict=True):
        assert speech.reason == "complete"
        assert len(speech.words) == len(text.split())
    return speeches


@pytest.mark.parametrize("model", ["builtin", *HUB_IDS.values()])
def test_speech_is_understood(model, request):
    try:
        bundle = build(model)
    except BundleError as error:
        if "could not download" not in str(error) or model == "builtin":
            raise
        pytest.skip(f"the published weights are not here: {error}")
    with served(bundle) as client:
        speeches = speak_together(client)
    recogniser = request.getfixturevalue("recogniser")
    heard = [recogniser.transcribe(speech.audio, speech.sample_rate) for speech in speeches]
    rate = recogniser.error_rate(TEXTS, heard)
    print(f"\n{model}: {rate:.1%} word errors")
    assert rate <= 0.05


@pytest.mark.parametrize("model", ["pocket", QWEN])
def test_prompts_and_steps_of_several_streams_give_the_forced_length(models, model):
    """The weights are random, so Qwen ends only at its limit, which is reported as a runaway."""
    with served(models(model)) as client, ThreadPoolExecutor(4) as callers:
        speeches = list(callers.map(lambda seed: client.speak(SENTENCE, seed=seed), range(8)))
    assert {s.reason for s in speeches} == {"complete" if model == "pocket" else "runaway"}
    assert [s.duration_s for s in speeches] == pytest.approx([SPEECH_FRAMES * 0.08] * 8, abs=0.1)


def test_the_large_model_streams_in_the_memory_that_its_budget_allows(models):
    """Other programs must leave the GPU's memory alone meanwhile."""
    bundle = models(KYUTAI)
    free = torch.cuda.mem_get_info()[0]
    with served(bundle) as client:
        speak_together(client)
        used = free - torch.cuda.mem_get_info()[0]
    print(f"\n{KYUTAI}: {Settings.slots} slots took {used / 1e9:.1f} GB")
    assert slots_within(bundle, used) <= Settings.slots <= slots_within(bundle, 1.5 * used)
