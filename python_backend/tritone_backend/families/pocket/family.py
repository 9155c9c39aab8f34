"""The family of Pocket TTS."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tritone_backend.families.family import Family
from tritone_backend.families.protocols import Driver
from tritone_backend.stages import Arrays, Int8Plan
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.starts import StartState

from .config import PocketConfig


class PocketFamily(Family):
    """Kyutai's Pocket TTS, which has a model for each language."""

    int8_plans: ClassVar[Mapping[str, Int8Plan]] = {
        "temporal": Int8Plan("rows"),
        "depth": Int8Plan("blocks"),
        "codec": Int8Plan("rows", "transformer"),
    }
    why_no_cloning = (
        "these weights come without the encoder. "
        "Accept the terms of kyutai/pocket-tts, and set HF_TOKEN"
    )

    @cached_property
    def config(self) -> PocketConfig:
        return PocketConfig.parse(self.bundle.config)

    def driver(self, voices: Voices) -> Driver:
        from .driver import PocketDriver

        return PocketDriver(self, voices)

    @property
    def languages(self) -> tuple[str, ...]:
        return (self.config.language,) if self.config.language else ()

    def start_state(self, stage: str, voices: Voices, keys: Sequence[int]) -> StartState:
        """The voice's file holds the temporal stage's KV cache, so there is nothing to compute."""
        if stage != "temporal":
            return StartState()

        voice = voices.tensors(keys[0])
        if not voice:
            # A model that comes with no presets has an empty default voice.
            return StartState()

        layers, _heads, positions, _lanes = voice["keys"].shape
        arrays = {"position": np.array([positions])}
        for layer in range(layers):
            arrays[f"key{layer}"] = voice["keys"][layer]
            arrays[f"value{layer}"] = voice["values"][layer]
        return StartState(arrays)

    def clone(self, samples: NDArray[np.float32], transcript: str | None) -> Arrays:
        from .cloning import clone_voice

        return clone_voice(self.bundle, samples, self.prefill_chunk)
