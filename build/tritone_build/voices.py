"""Finds and reads the voices that go into a bundle of one of Kyutai's models."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from tritone_backend.bundle import VOICE_FILE, Bundle, BundleError, digest
from tritone_backend.families.kyutai_voices import EMBEDDING, PREFIX
from tritone_backend.options import DEFAULT_VOICE as DEFAULT

from .checkpoint import MIMI
from .hub import download

MAX_VOICES = 1000
_REPO, _DEFAULT_PATH = "kyutai/tts-voices", "unmute-prod-website/default_voice.wav"  # which is CC0
_HUB_PATH = re.compile(r"\w[^/\\]*(/\w[^/\\]*)+")
_EMBEDDING_FRAMES = 125
_CLIP_S = 1, 30  # a longer prefix would leave little of the model's 40 s window for new speech
_SILENCE = 1e-3  # -60 dBFS, peak
_DROPPED_FRAMES = 2  # from the end of a prefix, as Kyutai does


@dataclass(frozen=True)
class Voice:
    name: str
    sha256: str
    kind: str  # a voice file's tensor, or "samples"
    values: NDArray[Any]


def voice_name(source: str) -> str:
    """A local file's name without its endings; anything else as it is."""
    return Path(re.sub(r"(\.\w+@\d+)?\.safetensors$", "", source)).stem if Path(source).is_file() else source


def find_voices(sources: Sequence[str], config: dict[str, Any], saved: Bundle | None = None) -> list[Voice]:
    """Each is a voice of `saved`, a local file, or a path in Kyutai's voice repository."""
    names = [voice_name(source) for source in sources]
    if len(names) > MAX_VOICES:
        raise BundleError(f"a bundle takes at most {MAX_VOICES:,} voices")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BundleError(f"two voices would be named {twice!r}: rename one file")
    voices, kept = [], saved.voices if saved else []
    for name, source in zip(names, sources, strict=True):
        if saved and source in (*kept, DEFAULT):
            path = saved.folder / VOICE_FILE.format(kept.index(source) if source in kept else 0)
            ((kind, values),) = load_file(path).items()
        elif config["cross_attention"]:
            path = _locate(source, ".{sig}@{epoch}.safetensors".format(**config["model_id"]))
            kind, values = EMBEDDING, _read_embedding(path, config["conditioners"][EMBEDDING]["tensor"]["dim"])
        else:
            kind, values = "samples", _read_clip(path := _locate(source, ""), MIMI["sample_rate"])
        voices.append(Voice(name, digest(path), kind, values))
    return voices


def voice_writer(bundle: Bundle) -> Callable[[Voice, Path], None]:
    @cache
    def encoder() -> Any:
        from tritone_backend.runtimes.onnx import OnnxStage

        return OnnxStage(bundle, "encoder", 1)

    def write(voice: Voice, path: Path) -> None:
        kind, values, size = voice.kind, voice.values, bundle.frame_samples
        if kind == "samples":
            frames = np.pad(values, (0, -len(values) % size)).reshape(-1, 1, size)[:-_DROPPED_FRAMES]
            calls = ({"rows": np.array([0]), "fresh": np.array([i == 0]), "audio": x} for i, x in enumerate(frames))
            codes = np.concatenate([encoder()("step", arrays)["codes"] for arrays in calls])
            kind, values = PREFIX, codes[:, : bundle.config["codebooks"]]
        save_file({kind: np.ascontiguousarray(values)}, path)
        path.chmod((bundle.folder / "tokenizer.model").stat().st_mode)  # safetensors lets only the owner read

    return write


def _locate(source: str, suffix: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source != DEFAULT and not _HUB_PATH.fullmatch(source):
        raise BundleError(f"unknown voice {source!r}: it is neither a file here nor a path in {_REPO}")
    return download(_REPO, (_DEFAULT_PATH if source == DEFAULT else source).removesuffix(suffix) + suffix)


def _read_embedding(path: Path, width: int) -> NDArray[np.float32]:
    try:
        values = load_file(path)[EMBEDDING].astype(np.float32)
    except (SafetensorError, KeyError) as error:
        raise BundleError(
            f"{path} is not a voice embedding. This model cannot clone from audio: take a voice from {_REPO}"
        ) from error
    if values.shape != (1, width, _EMBEDDING_FRAMES) or not np.isfinite(values).all():
        raise BundleError(f"{path} must hold finite numbers of shape [1, {width}, {_EMBEDDING_FRAMES}]")
    return values[0].T


def _read_clip(path: Path, rate: int) -> NDArray[np.float32]:
    import av

    parts, (least, most) = [np.zeros(0, np.float32)], _CLIP_S
    resampler, count = av.AudioResampler("flt", "mono", rate), 0
    try:
        # Given a file and not a name, and no protocol to open others with, a playlist leads nowhere.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            for frame in container.decode(audio=0):
                parts += [part.to_ndarray()[0] for part in resampler.resample(frame)]
                if (count := count + frame.samples) > most * frame.sample_rate:
                    raise BundleError(f"{path} is longer than the limit of {most} s: cut it to about 10 s of speech")
        parts += [part.to_ndarray()[0] for part in resampler.resample(None)]
    except (av.FFmpegError, IndexError) as error:
        raise BundleError(f"{path} is not audio that can be read. This model clones from a clip of speech") from error
    samples = np.concatenate(parts)
    if len(samples) < least * rate:
        raise BundleError(f"{path} is shorter than {least} s: give about 10 s of speech")
    if not _SILENCE < np.abs(samples).max() < np.inf:
        raise BundleError(f"{path} is silent, or holds samples that are not numbers")
    return samples
