"""How a voice gets into Kyutai's two models: as an embedding that is attended to, or as speech to carry on from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from ..bundle import VOICE_FILE, Bundle
from ..stages import Arrays
from .timeline import Timeline
from .word_machine import NOTHING

EMBEDDING, PREFIX = "speaker_wavs", "codes"  # the one tensor of a voice's file: [125, 512], or [frames, codebooks]
_SPEAKERS = 5


def read_voice(bundle: Bundle, index: int, kind: str) -> NDArray[Any]:
    if not 0 <= index < len(bundle.voices):
        raise ValueError(f"there is no voice number {index}")
    return load_file(bundle.folder / VOICE_FILE.format(index))[kind]


def priming(bundle: Bundle, stage: str, voices: Sequence[int]) -> list[tuple[str, Arrays]]:
    if bundle.config["cross_attention"] or stage == "encoder":
        return [("prefill", _speakers(bundle, voices))] if stage == "temporal" else []
    prefix = read_voice(bundle, voices[0], PREFIX)
    if stage == "codec":
        return [("step", {"codes": frame[None, None]}) for frame in prefix]
    timeline, unread = Timeline(bundle, prefix), np.zeros((1, 1), np.float32)
    unused: Arrays = {"text_choices": np.zeros((1, 2), np.int64), "text_temperature": unread, "text_uniform": unread}
    fed = (timeline.fed(step, NOTHING, None) for step in range(len(prefix)))
    return [("step", unused | {"last_text": np.array([text]), "last_codes": codes[None]}) for text, codes in fed]


def _speakers(bundle: Bundle, voices: Sequence[int]) -> Arrays:
    filled = np.concatenate([read_voice(bundle, voice, EMBEDDING) for voice in voices if voice >= 0])
    positions = _SPEAKERS * len(filled) // sum(voice >= 0 for voice in voices)
    padded = np.pad(filled, ((0, positions - len(filled)), (0, 0)))
    return {EMBEDDING: padded[None], "speaker_mask": (np.arange(positions) < len(filled))[None].astype(np.int64)}
