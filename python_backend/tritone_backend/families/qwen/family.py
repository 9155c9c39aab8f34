"""The family of Qwen3-TTS."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tritone_backend.families.family import Family
from tritone_backend.families.protocols import Driver
from tritone_backend.stages import Arrays, Int8Plan
from tritone_backend.text.languages import NAMES
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.starts import StartState, decoding

from .config import CLIP_CODES, QwenConfig


class QwenFamily(Family):
    """Qwen3-TTS's 12 Hz models: Base, CustomVoice and VoiceDesign."""

    needs_prefill = ("codec",)
    int8_plans: ClassVar[Mapping[str, Int8Plan]] = {
        "temporal": Int8Plan("blocks"),
        "depth": Int8Plan("blocks"),
    }
    clones_with_transcript = True
    why_no_cloning = "of Qwen3-TTS's models, only Base can"

    @cached_property
    def config(self) -> QwenConfig:
        return QwenConfig.parse(self.bundle.config)

    def driver(self, voices: Voices) -> Driver:
        from .driver import QwenDriver

        return QwenDriver(self, voices)

    @property
    def languages(self) -> tuple[str, ...]:
        return tuple(code for code, name in NAMES.items() if name in self.config.language_ids)

    def start_state(self, stage: str, voices: Voices, keys: Sequence[int]) -> StartState:
        """The codec carries on from a cloned clip. The temporal stage reads it in its prompt."""
        if stage != "codec":
            return StartState()

        voice = voices.tensors(keys[0])
        if CLIP_CODES not in voice:
            return StartState()
        return decoding(voice[CLIP_CODES])

    def clone(self, samples: NDArray[np.float32], transcript: str | None) -> Arrays:
        from .cloning import clone_voice

        return clone_voice(self.bundle, samples, transcript, self.config.codebooks)
