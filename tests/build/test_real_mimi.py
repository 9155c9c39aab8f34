"""Our streaming Mimi on its published weights and real speech, against `transformers`, which takes a clip whole."""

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
from tritone_bench.published import kyutai_config
from tritone_build.bundler import fill_weights, graph_bytes
from tritone_build.checkpoints.mimi import from_transformers
from tritone_build.checkpoints.parts import MIMI, read_safetensors
from tritone_build.hub import download
from tritone_build.networks.mimi import Mimi, MimiConfig
from tritone_loadtest.prompts import SENTENCES

pytestmark = pytest.mark.xdist_group("test_real_mimi")

REPO = "kyutai/mimi"
TEXT = " ".join(SENTENCES[:5])
RATE = MIMI["sample_rate"]
FRAME = MIMI["frame_samples"]
WINDOW_FRAMES = 125  # the transformers attend to 250 positions, two for each frame
CHUNK_FRAMES = 1, 2, 3, 8
ROW = np.zeros(1, np.int64)


@dataclass
class Reference:
    speech: np.ndarray  # [frames, samples]
    codes: np.ndarray  # [frames, codebooks]
    decoded: np.ndarray  # [frames, samples]
    decoded_as_in_a_ring: np.ndarray  # the same, with the keys that Kyutai's streaming decoder sees


def attend_as_in_a_ring(transformer, args, kwargs):
    """Kyutai writes both of a frame's keys into a ring as long as the window, before either position attends.

    So once the ring is full, a frame's first position has lost its oldest key. `transformers` still sees that one.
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
    samples = soxr.resample(spoken.audio / np.float32(32768), spoken.sample_rate, RATE)
    samples = np.pad(samples, (0, -len(samples) % FRAME))
    assert len(samples) > (WINDOW_FRAMES + 20) * FRAME, "the speech must outlast the window"

    model = MimiModel.from_pretrained(REPO)
    with torch.inference_mode():
        codes = model.encode(torch.from_numpy(samples)[None, None]).audio_codes
        decoded = model.decode(codes).audio_values
        model.decoder.decoder_transformer.register_forward_pre_hook(
            attend_as_in_a_ring, with_kwargs=True
        )
        decoded_as_in_a_ring = model.decode(codes).audio_values
    return Reference(
        speech=samples.reshape(-1, FRAME),
        codes=codes[0].T.numpy(),
        decoded=decoded.numpy().reshape(-1, FRAME),
        decoded_as_in_a_ring=decoded_as_in_a_ring.numpy().reshape(-1, FRAME),
    )


@pytest.fixture(scope="module")
def weights():
    return from_transformers(read_safetensors(download(REPO, "model.safetensors")), head_dim=64)


@pytest.fixture(scope="module")
def codec_bundle(home, weights, tmp_path_factory):
    """The codec and the encoder of a bundle of Kyutai's 1.6B. The export checks each tensor's name and shape."""
    folder = tmp_path_factory.mktemp("mimi")
    config = kyutai_config(large=True) | {"mimi": {}, "branches": 1, "codebooks": 32}
    stages = {}
    for stage in ("codec", "encoder"):
        graph = folder / f"{stage}.step.onnx"
        graph.write_bytes(graph_bytes(config, stage, "step", weights))
        fill_weights(graph, weights)
        stages[stage] = {"step": graph.name}
    return Bundle(
        folder, family="kyutai", voices=[], stages=stages, config=config, files={}, **MIMI
    )


def decode_in_chunks(bundle, runtime, codes):
    stage = load_stage(
        bundle, "codec", Settings(slots=1, runtime=runtime, device="cpu", float32=True)
    )
    lengths = itertools.cycle(CHUNK_FRAMES)
    pieces = []
    start = 0
    while start < len(codes):
        chunk = codes[start : start + next(lengths)]
        outputs = stage(
            "step", {"rows": ROW, "fresh": np.array([int(start == 0)]), "codes": chunk[None]}
        )
        pieces.append(outputs["audio"][0])
        start += len(chunk)
    return np.concatenate(pieces).reshape(-1, FRAME)


def test_the_network_encodes_to_the_same_codes(weights, reference):
    with torch.device("meta"):
        network = Mimi(MimiConfig())
    network.load_state_dict(
        {name: torch.from_numpy(stored.read()) for name, stored in weights.items()}, assign=True
    )
    state = network.state(1, encoder=True)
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
        outputs = stage(
            "step", {"rows": ROW, "fresh": np.array([int(index == 0)]), "audio": frame[None]}
        )
        codes.append(outputs["codes"][0])
    np.testing.assert_array_equal(codes, reference.codes)


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_the_streamed_waveform_equals_the_whole_one_and_is_understood(
    codec_bundle, reference, recogniser, runtime
):
    decoded = decode_in_chunks(codec_bundle, runtime, reference.codes)
    within_db = decibels(reference.decoded[:WINDOW_FRAMES], decoded[:WINDOW_FRAMES])
    beyond_db = decibels(reference.decoded[WINDOW_FRAMES:], decoded[WINDOW_FRAMES:])
    as_ring_db = decibels(reference.decoded_as_in_a_ring[WINDOW_FRAMES:], decoded[WINDOW_FRAMES:])
    print(
        f"{within_db:.1f} dB within the window; beyond it {beyond_db:.1f}, and {as_ring_db:.1f} against a ring"
    )
    assert within_db > 90
    assert as_ring_db > 90
    assert beyond_db > 50  # the one key's worth

    samples = (decoded.ravel().clip(-1, 1) * 32767).astype(np.int16)
    assert recogniser.error_rate([TEXT], [recogniser.transcribe(samples, RATE)]) <= 0.1
