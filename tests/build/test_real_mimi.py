"""Our streaming Mimi, on its published weights and real speech.

The reference is the `transformers` package, which takes a clip whole.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import soxr
import torch
from transformers import MimiModel

from helpers.support import decibels
from tritone_backend import LocalEngine
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes import load_stage
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.settings import Settings
from tritone_bench.random_models.published import kyutai_config
from tritone_build.checkpoints.kyutai import kyutai_keys
from tritone_build.checkpoints.mimi import MIMI, from_transformers
from tritone_build.checkpoints.tensors import read_safetensors
from tritone_build.graphs import fill_weights, graph_bytes
from tritone_build.hub import download
from tritone_build.networks.catalog import loaded_network
from tritone_loadtest.prompts import SENTENCES

pytestmark = pytest.mark.slow

REPO = "kyutai/mimi"
TEXT = " ".join(SENTENCES[:5])
SAMPLE_RATE = MIMI["sample_rate"]
FRAME_SAMPLES = MIMI["frame_samples"]
WINDOW_FRAMES = 125  # The transformers attend to 250 positions, two for each frame.
CHUNK_FRAMES = (1, 2, 3, 8)


@dataclass
class Reference:
    """Some speech, and what `transformers` makes of it."""

    speech: np.ndarray  # [frames, samples]
    codes: np.ndarray  # [frames, codebooks]
    decoded: np.ndarray  # [frames, samples]
    decoded_as_in_a_ring: np.ndarray  # the same, with the keys that Kyutai's streaming decoder sees


def attend_as_in_a_ring(transformer, args, kwargs):
    """Hides the key that Kyutai's streaming decoder has lost, and `transformers` still sees.

    Kyutai writes both of a frame's keys into a ring as long as the window, before either position
    attends. So once the ring is full, a frame's first position has lost its oldest key.
    """
    keys = torch.arange(args[0].shape[1])
    queries = keys[:, None]
    end_of_frame = queries // 2 * 2 + 1
    visible = (keys <= queries) & (keys > end_of_frame - 2 * WINDOW_FRAMES)
    return args, kwargs | {"attention_mask": visible[None, None]}


@pytest.fixture(scope="module")
def reference(bundle):
    with LocalEngine(bundle, Settings(slots=1)) as engine:
        spoken = engine.speak(TEXT, seed=1)
    samples = soxr.resample(spoken.audio / np.float32(32768), spoken.sample_rate, SAMPLE_RATE)
    samples = np.pad(samples, (0, -len(samples) % FRAME_SAMPLES))
    assert len(samples) > (WINDOW_FRAMES + 20) * FRAME_SAMPLES, "the speech must outlast the window"

    model = MimiModel.from_pretrained(REPO)
    with torch.inference_mode():
        codes = model.encode(torch.from_numpy(samples)[None, None]).audio_codes
        decoded = model.decode(codes).audio_values

        transformer = model.decoder.decoder_transformer
        transformer.register_forward_pre_hook(attend_as_in_a_ring, with_kwargs=True)
        decoded_as_in_a_ring = model.decode(codes).audio_values

    return Reference(
        speech=samples.reshape(-1, FRAME_SAMPLES),
        codes=codes[0].T.numpy(),
        decoded=decoded.numpy().reshape(-1, FRAME_SAMPLES),
        decoded_as_in_a_ring=decoded_as_in_a_ring.numpy().reshape(-1, FRAME_SAMPLES),
    )


@pytest.fixture(scope="module")
def weights():
    return from_transformers(read_safetensors(download(REPO, "model.safetensors")), head_dim=64)


@pytest.fixture(scope="module")
def config():
    """The config of a bundle of Kyutai's 1.6B."""
    published = kyutai_config(large=True)
    return published | kyutai_keys(published, None)


@pytest.fixture(scope="module")
def codec_bundle(home, config, weights, tmp_path_factory):
    """Only the codec and the encoder. Exporting them checks each tensor's name and shape."""
    folder = tmp_path_factory.mktemp("mimi")
    stages = {}
    for stage in ("codec", "encoder"):
        graph = folder / f"{stage}.step.onnx"
        graph.write_bytes(graph_bytes(config, stage, "step", weights))
        fill_weights(graph, weights)
        stages[stage] = {"step": graph.name}
    return Bundle(folder, "kyutai", voices=[], stages=stages, config=config, files={}, **MIMI)


@pytest.fixture(scope="module")
def error_rate(recogniser):
    def of(wave):
        samples = (wave.ravel().clip(-1, 1) * 32767).astype(np.int16)
        return recogniser.error_rate([TEXT], [recogniser.transcribe(samples, SAMPLE_RATE)])

    return of


def first_row(is_fresh):
    return {"rows": np.array([0]), "fresh": np.array([int(is_fresh)])}


def decode_in_chunks(bundle, runtime, codes):
    settings = Settings(slots=1, runtime=runtime, device="cpu", float32=True)
    stage = load_stage(bundle, "codec", settings)
    lengths = itertools.cycle(CHUNK_FRAMES)

    chunks = []
    start = 0
    while start < len(codes):
        chunk = codes[start : start + next(lengths)]
        outputs = stage("step", {"codes": chunk[None], **first_row(start == 0)})
        chunks.append(outputs["audio"][0])
        start += len(chunk)
    return np.concatenate(chunks).reshape(-1, FRAME_SAMPLES)


def test_the_network_encodes_to_the_same_codes(config, weights, reference):
    tensors = {name: torch.from_numpy(stored.read()) for name, stored in weights.items()}
    network = loaded_network("encoder", config, tensors)
    assert network.state_dict().keys() == tensors.keys()

    state = network.state(1)
    codes = []
    with torch.inference_mode():
        for frame in torch.from_numpy(reference.speech):
            state = network.encode(state | {"audio": frame[None]})
            codes.append(state.pop("codes")[0].numpy())
    np.testing.assert_array_equal(codes, reference.codes)


def test_onnx_runtime_encodes_to_the_same_codes(codec_bundle, reference):
    stage = OnnxStage(codec_bundle, "encoder", 1)
    codes = []
    for index, frame in enumerate(reference.speech):
        outputs = stage("step", {"audio": frame[None], **first_row(index == 0)})
        codes.append(outputs["codes"][0])
    np.testing.assert_array_equal(codes, reference.codes)


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_the_streamed_waveform_equals_the_whole_one_and_is_understood(
    codec_bundle, reference, error_rate, runtime
):
    decoded = decode_in_chunks(codec_bundle, runtime, reference.codes)
    within = slice(0, WINDOW_FRAMES)
    beyond = slice(WINDOW_FRAMES, None)

    within_db = decibels(reference.decoded[within], decoded[within])
    beyond_db = decibels(reference.decoded[beyond], decoded[beyond])
    ring_db = decibels(reference.decoded_as_in_a_ring[beyond], decoded[beyond])
    print(f"{within_db:.1f} dB in the window, {beyond_db:.1f} beyond, {ring_db:.1f} against a ring")
    assert within_db > 90
    assert ring_db > 90
    assert beyond_db > 50  # The one key that the ring has lost makes this difference.

    assert error_rate(decoded) <= 0.1
