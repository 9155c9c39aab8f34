import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from helpers.rig import Rig
from helpers.support import SENTENCE, decibels
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_build.checkpoints.dsm import BUILTIN, Checkpoint, piper_voice
from tritone_build.export import checked_network

AHEAD = 3


@pytest.fixture(scope="module")
def codes(bundle):
    return np.array(Rig(bundle).say(SENTENCE).frames)[None]


@pytest.fixture(scope="module")
def codec():
    checkpoint = Checkpoint.open(BUILTIN)
    module = checked_network(checkpoint.config, "codec", weights := checkpoint.codec_weights())
    module.load_state_dict(
        {name: torch.tensor(stored.read()) for name, stored in weights.items()}, assign=True
    )
    return module.float().requires_grad_(False)


@pytest.fixture(scope="module")
def whole(codec, codes):
    return codec.step({"codes": torch.tensor(codes)} | codec.state(1))["audio"][0].numpy()


def stream(bundle, codes, size):
    stage, parts = OnnxStage(bundle, "codec", 2), []
    for start in range(0, codes.shape[1] - AHEAD, size):
        chunk = {
            "codes": codes[:, start : start + size + AHEAD],
            "rows": np.array([1]),
            "fresh": np.array([not start]),
        }
        parts.append(stage("step", chunk)["audio"][0])
    return np.concatenate(parts)


def test_onnx_equals_torch(bundle, codes, whole):
    np.testing.assert_allclose(stream(bundle, codes, 1000), whole, atol=1e-4)


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_streamed_equals_whole(bundle, codes, whole, size):
    assert decibels(whole, stream(bundle, codes, size)) > 50


def test_it_equals_pipers_own_sound_half(codec, codes, whole):
    model = onnx.shape_inference.infer_shapes(
        onnx.load(piper_voice(Checkpoint.open(BUILTIN).codec))
    )
    half = onnx.utils.Extractor(model).extract_model(
        ["/Add_output_0", "/Cast_2_output_0"], ["output"]
    )
    flat = codes[:, :, -7:].ravel()
    latents = (codec.means[flat] + codec.scales[flat] * codec.noise[: len(flat)]).T[None].numpy()
    feed = {"/Add_output_0": latents, "/Cast_2_output_0": np.ones((1, 1, len(flat)), np.float32)}
    piper = (
        onnxruntime.InferenceSession(half.SerializeToString())
        .run(None, feed)[0]
        .ravel()[: len(whole)]
    )
    assert decibels(piper[1792:], whole[1792:]) > 70
    assert (
        decibels(piper[:1792], whole[:1792]) > 20
    )  # each pads the time before the start in its own way
