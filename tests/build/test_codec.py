"""The built-in voice's codec and its synthesiser, and the `vits` codec against Piper."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file

from helpers.rig import Rig
from helpers.support import SENTENCE, decibels
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_build.checkpoints import piper
from tritone_build.checkpoints.dsm import BUILTIN, DsmCheckpoint
from tritone_build.export import checked_network
from tritone_build.networks.synthesiser import Controls, Synthesiser
from tritone_build.networks.tails import Tails
from tritone_loadtest.prompts import PARAGRAPH

SAMPLE_RATE = 22_050
FRAME_SAMPLES = 1792
HOPS = 88  # a little over a second
SILENT = -30.0  # a logit of amplitude

# The inputs of the sound half of Piper's graph.
PIPER_LATENTS = "/Add_output_0"
PIPER_MASK = "/Cast_2_output_0"


def load_codec(folder):
    checkpoint = DsmCheckpoint.open(folder)
    weights = checkpoint.codec_weights()
    module = checked_network(checkpoint.config, "codec", weights)
    tensors = {name: torch.tensor(stored.read()) for name, stored in weights.items()}
    module.load_state_dict(tensors, assign=True)
    return module.float().requires_grad_(False)


def decode(network, codes):
    """The network's samples, from one call."""
    outputs = network.step({"codes": torch.tensor(codes), **network.state(1)})
    return outputs["audio"][0].numpy()


def codes_of(bundle, text):
    """[1, frames, codebooks]"""
    return np.array(Rig(bundle).say(text).frames)[None]


@pytest.fixture(scope="module")
def stage(bundle):
    return OnnxStage(bundle, "codec", 2)


def stream(stage, codes, chunk_frames):
    lookahead = stage.bundle.lookahead_frames
    chunks = []
    for start in range(0, codes.shape[1] - lookahead, chunk_frames):
        inputs = {
            "codes": codes[:, start : start + chunk_frames + lookahead],
            "rows": np.array([1]),
            "fresh": np.array([start == 0]),
        }
        chunks.append(stage("step", inputs)["audio"][0])
    return np.concatenate(chunks)


def test_onnx_equals_torch(bundle, stage):
    codes = codes_of(bundle, SENTENCE)
    assert decibels(decode(load_codec(BUILTIN), codes), stream(stage, codes, 1000)) > 70


def test_chunks_of_any_size_give_the_same_samples_through_a_long_text(bundle, stage):
    """The phase is a running sum, so any error in it would grow."""
    codes = codes_of(bundle, PARAGRAPH)
    first, *others = [stream(stage, codes, chunk_frames) for chunk_frames in (1, 2, 5, 16)]
    for other in others:
        assert decibels(first[-5 * SAMPLE_RATE :], other[-5 * SAMPLE_RATE :]) > 60


def test_a_row_whose_state_is_not_numbers_spoils_no_other(stage):
    call = {"codes": np.ones((2, 3, 7), np.int64), "rows": np.arange(2), "fresh": np.array([0, 1])}
    stage.pool["tails"][0] = np.nan

    spoiled, other = stage("step", call)["audio"]

    assert np.isnan(spoiled).any()
    assert np.isfinite(other).all()


def synthesise(octaves, harmonics, noise):
    """A second of sound from steady controls, without the hop in which it fades in."""
    controls = Controls(
        torch.full((1, HOPS, 1), octaves),
        torch.as_tensor(harmonics).expand(1, HOPS, 64),
        torch.full((1, HOPS, 128), noise),
    )
    tails = Tails(torch.zeros(1, Synthesiser.tail_size))
    audio, _ = Synthesiser()(controls, torch.arange(2 * HOPS)[None], torch.zeros(1, 1), tails)
    return audio[0, -SAMPLE_RATE:].numpy()


def test_a_steady_voice_is_its_harmonics_and_nothing_between():
    falling = torch.linspace(-3, -8, 64)
    audio = synthesise(float(np.log2(230 / 200)), falling, SILENT)

    amplitudes = abs(np.fft.rfft(audio)) / (SAMPLE_RATE / 2)  # at each whole Hz
    assert amplitudes[230] == pytest.approx(1 / (1 + np.exp(3.34)), rel=0.02)
    harmonics_power = np.square(amplitudes[230::230]).sum()
    amplitudes[230::230] = 0
    assert np.square(amplitudes).sum() < 1e-5 * harmonics_power


def test_a_formant_rings_after_each_pulse_and_not_before():
    formant = -8 + 5 * torch.exp(-(torch.arange(64) - 20.0).abs() / 8)
    audio = synthesise(0.0, formant, SILENT)

    samples = np.arange(HOPS * 256)[-SAMPLE_RATE:]
    is_after_a_pulse = samples * 200 / SAMPLE_RATE % 1 < 0.5
    assert audio[is_after_a_pulse].var() > 3 * audio[~is_after_a_pulse].var()


def test_steady_noise_has_no_seams_and_no_tones():
    torch.manual_seed(0)
    audio = synthesise(0.0, SILENT, -5.0)[: 172 * 128]

    level_by_place_in_a_grain = audio.reshape(-1, 8, 16).std(axis=(0, 2))
    assert level_by_place_in_a_grain.max() < 1.1 * level_by_place_in_a_grain.min()
    power = np.square(abs(np.fft.rfft(audio.reshape(-1, 512)))).mean(0)
    assert power.max() < 2 * np.median(power)


def decode_with_piper(latents):
    model = onnx.load(piper.voice(piper.LJ_SPEECH))
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    sound_half = extractor.extract_model([PIPER_LATENTS, PIPER_MASK], ["output"])

    session = onnxruntime.InferenceSession(sound_half.SerializeToString())
    mask = np.ones((1, 1, len(latents)), np.float32)
    (samples,) = session.run(None, {PIPER_LATENTS: latents.T[None], PIPER_MASK: mask})
    return samples.ravel()


@pytest.fixture
def vits_checkpoint(tmp_path):
    """A checkpoint with the older codec. Its codebook is random."""
    folder = shutil.copytree(BUILTIN, tmp_path / "checkpoint")
    config = json.loads((folder / "config.json").read_bytes())
    config["tts_config"]["codec"] = {
        "type": "vits",
        **piper.LJ_SPEECH,
        "codebook": "codebook.safetensors",
        "frame_latents": 7,
        "sample_rate": SAMPLE_RATE,
        "frame_samples": FRAME_SAMPLES,
        "lookahead_frames": 3,
    }
    (folder / "config.json").write_text(json.dumps(config))

    torch.manual_seed(0)
    tables = {
        "means": 0.3 * torch.randn(1024, 192),
        "scales": 0.667 * torch.ones(1024, 192),
        "noise": torch.randn(509, 192),
    }
    save_file(tables, folder / "codebook.safetensors")
    return folder


def test_the_vits_codec_equals_pipers_own_sound_half(bundle, vits_checkpoint):
    network = load_codec(vits_checkpoint)
    codes = codes_of(bundle, SENTENCE)
    ours = decode(network, codes)

    sounds = codes.ravel()
    latents = network.means[sounds] + network.scales[sounds] * network.noise[: len(sounds)]
    pipers = decode_with_piper(latents.numpy())[: len(ours)]

    assert decibels(pipers[FRAME_SAMPLES:], ours[FRAME_SAMPLES:]) > 70
    # Each pads the time before the start in its own way.
    assert decibels(pipers[:FRAME_SAMPLES], ours[:FRAME_SAMPLES]) > 20
