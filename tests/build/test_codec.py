"""The built-in voice's codec: its graph against its network, and its network against Piper."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from helpers.rig import Rig
from helpers.support import SENTENCE, decibels
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_build.checkpoints.dsm import BUILTIN, DsmCheckpoint, piper_voice
from tritone_build.export import checked_network

LOOKAHEAD_FRAMES = 3
FRAME_LATENTS = 7
FRAME_SAMPLES = 1792

# The inputs of the sound half of Piper's graph.
PIPER_LATENTS = "/Add_output_0"
PIPER_MASK = "/Cast_2_output_0"


@pytest.fixture(scope="module")
def codes(bundle):
    """A sentence's codes, [1, frames, codebooks]."""
    return np.array(Rig(bundle).say(SENTENCE).frames)[None]


@pytest.fixture(scope="module")
def network():
    checkpoint = DsmCheckpoint.open(BUILTIN)
    weights = checkpoint.codec_weights()
    module = checked_network(checkpoint.config, "codec", weights)
    tensors = {name: torch.tensor(stored.read()) for name, stored in weights.items()}
    module.load_state_dict(tensors, assign=True)
    return module.float().requires_grad_(False)


@pytest.fixture(scope="module")
def whole(network, codes):
    """The network's samples, from one call."""
    outputs = network.step({"codes": torch.tensor(codes), **network.state(1)})
    return outputs["audio"][0].numpy()


@pytest.fixture(scope="module")
def stage(bundle):
    return OnnxStage(bundle, "codec", 2)


def stream(stage, codes, chunk_frames):
    chunks = []
    for start in range(0, codes.shape[1] - LOOKAHEAD_FRAMES, chunk_frames):
        inputs = {
            "codes": codes[:, start : start + chunk_frames + LOOKAHEAD_FRAMES],
            "rows": np.array([1]),
            "fresh": np.array([start == 0]),
        }
        chunks.append(stage("step", inputs)["audio"][0])
    return np.concatenate(chunks)


def test_onnx_equals_torch(stage, codes, whole):
    np.testing.assert_allclose(stream(stage, codes, 1000), whole, atol=1e-4)


@pytest.mark.parametrize("chunk_frames", [1, 2, 5, 8])
def test_streamed_equals_whole(stage, codes, whole, chunk_frames):
    assert decibels(whole, stream(stage, codes, chunk_frames)) > 50


def decode_with_piper(latents):
    model = onnx.load(piper_voice(DsmCheckpoint.open(BUILTIN).codec))
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    sound_half = extractor.extract_model([PIPER_LATENTS, PIPER_MASK], ["output"])

    session = onnxruntime.InferenceSession(sound_half.SerializeToString())
    mask = np.ones((1, 1, len(latents)), np.float32)
    (samples,) = session.run(None, {PIPER_LATENTS: latents.T[None], PIPER_MASK: mask})
    return samples.ravel()


def test_the_network_equals_pipers_own_sound_half(network, codes, whole):
    sounds = codes[:, :, -FRAME_LATENTS:].ravel()
    latents = network.means[sounds] + network.scales[sounds] * network.noise[: len(sounds)]
    piper = decode_with_piper(latents.numpy())[: len(whole)]

    assert decibels(piper[FRAME_SAMPLES:], whole[FRAME_SAMPLES:]) > 70
    # Each pads the time before the start in its own way.
    assert decibels(piper[:FRAME_SAMPLES], whole[:FRAME_SAMPLES]) > 20
