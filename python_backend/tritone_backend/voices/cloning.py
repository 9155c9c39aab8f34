"""From a clip to the tensors of a voice. It runs on the CPU in float32, wherever the voice will be spoken."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.pocket import family as pocket
from tritone_backend.families.qwen import family as qwen
from tritone_backend.families.starts import PREFIX
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.stages import PREFILL_CHUNK, Arrays
from tritone_backend.text.words import SURROGATE

from .clips import Wave, read_clip
from .store import Voices

_WHY_NOT = {
    "dsm": "it has one voice. Pocket TTS and Qwen3-TTS Base can: see `tritone models`",
    "kyutai": "the encoder of its voices is not published. Give `--voice` a path in kyutai/tts-voices",
    "pocket": "these weights come without the encoder. Accept the terms of kyutai/pocket-tts, and set HF_TOKEN",
    "qwen": "of Qwen3-TTS's models, only Base can",
}
_DROPPED_FRAMES = 2  # from the end of a prefix for Kyutai's 0.75B, as Kyutai does
_WINDOW, _HOP, _MEL_BINS = 1024, 256, 128


def add_voice(voices: Voices, name: str, clip: bytes, transcript: str | None = None) -> None:
    """Clones a voice from the content of an audio file, and stores it."""
    bundle = voices.bundle
    check_cloning(bundle)
    if "weights_sha256" not in bundle.config:
        raise InvalidError(
            "this bundle does not record its weights: to store voices, build it again"
        )
    voices.check_new(name)
    if len(clip) > wire.MAX_CLIP_BYTES:
        raise InvalidError(wire.CLIP_TOO_LARGE)
    samples = read_clip(io.BytesIO(clip), "the clip", bundle.sample_rate)
    voices.store.add(name, clone(bundle, samples, transcript), bundle.family)


def check_cloning(bundle: Bundle) -> None:
    if "encoder" not in bundle.stages:
        raise InvalidError(f"this model cannot clone a voice: {_WHY_NOT[bundle.family]}")


def clone(bundle: Bundle, samples: Wave, transcript: str | None = None) -> Arrays:
    check_cloning(bundle)
    if bundle.family == "qwen":
        tensors = _for_qwen(bundle, samples, transcript)
    elif transcript:
        raise InvalidError("this model clones from the sound alone, so it takes no transcript")
    elif bundle.family == "pocket":
        tensors = _for_pocket(bundle, samples)
    else:
        tensors = {PREFIX: _encode(bundle, samples)[:-_DROPPED_FRAMES, : bundle.config["dep_q"]]}
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}


def _encode(bundle: Bundle, samples: Wave) -> NDArray[Any]:
    frames = np.pad(samples, (0, -len(samples) % bundle.frame_samples)).reshape(
        -1, 1, bundle.frame_samples
    )
    outputs = _in_turn(OnnxStage(bundle, "encoder", 1), ({"audio": frame} for frame in frames))
    return np.concatenate([output["codes"] for output in outputs])


def _in_turn(stage: OnnxStage, calls: Iterator[Arrays]) -> list[Arrays]:
    row = np.zeros(1, np.int64)
    return [
        stage("step", {"rows": row, "fresh": row + (i == 0)} | arrays)
        for i, arrays in enumerate(calls)
    ]


def _for_pocket(bundle: Bundle, samples: Wave) -> Arrays:
    """The backbone's keys and values after it has heard the clip, which is first made to end in a short pause."""
    size = bundle.sample_rate // 50
    power = np.square(samples[: len(samples) // size * size]).reshape(-1, size).mean(1)
    spoken = samples[: (np.flatnonzero(power > power.max() * 10**-3.5)[-1] + 1) * size].copy()
    spoken[-size:] *= np.linspace(1, 0, size, dtype=np.float32)
    latents = np.pad(_encode(bundle, np.pad(spoken, (0, 4 * size))), ((1, 0), (0, 0)))
    ids = np.array([pocket.VOICE_START] + [pocket.VOICE_FRAME] * (len(latents) - 1))
    stage = OnnxStage(bundle, "temporal", 1)
    pieces = (slice(i, i + PREFILL_CHUNK) for i in range(0, len(ids), PREFILL_CHUNK))
    calls = (
        {"ids": ids[None, p], "latents": latents[None, p], "count": np.array([[len(ids[p])]])}
        for p in pieces
    )
    _in_turn(stage, calls)
    layers = range(len(stage.pool) // 2)
    return {
        f"{kind}s": np.stack([stage.pool[f"{kind}{i}"][0, :, : len(ids)] for i in layers])
        for kind in ("key", "value")
    }


def _for_qwen(bundle: Bundle, samples: Wave, transcript: str | None) -> Arrays:
    tensors = {}
    if transcript := " ".join(SURROGATE.sub("", transcript or "").split()):
        tensors["transcript"] = np.array(
            qwen.limited_tokens(qwen.tokenizer(bundle), "transcript", transcript)
        )
        tensors["codes"] = _encode(bundle, samples)[
            :, : bundle.config["talker_config"]["num_code_groups"]
        ]
    mel = log_mel(samples, bundle.sample_rate)
    return tensors | {
        "speaker": OnnxStage(bundle, "speaker", 1)("step", {"mel": mel[None]})["speaker"][0]
    }


def log_mel(samples: Wave, rate: int) -> NDArray[np.float32]:
    """[T, bins] of magnitudes, through Slaney's triangles of equal area, which are evenly spaced below 1 kHz."""
    padded = np.pad(samples, (_WINDOW - _HOP) // 2, "reflect")
    frames = (
        np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::_HOP]
        * np.hanning(_WINDOW + 1)[:-1]
    )
    magnitudes = np.sqrt(np.abs(np.fft.rfft(frames)) ** 2 + 1e-9)
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2000) / step, _MEL_BINS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(_WINDOW, 1 / rate)
    filters = [
        np.interp(hertz, edges[i : i + 3], [0, 2 / (edges[i + 2] - edges[i]), 0])
        for i in range(_MEL_BINS)
    ]
    return np.log(np.maximum(magnitudes @ np.array(filters).T, 1e-5)).astype(np.float32)
