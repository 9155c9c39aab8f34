"""The two DSM families: the built-in voice, and Kyutai's TTS models."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tritone_backend.families.family import Family
from tritone_backend.families.protocols import Driver
from tritone_backend.stages import Arrays
from tritone_backend.voices.catalog import NO_VOICE, Voices
from tritone_backend.voices.starts import StartState, decoding

from .config import CLIP_CODES, EMBEDDING, DsmConfig, KyutaiConfig
from .starts import attending_to, having_heard

# Kyutai's own package also drops these from the end of a cloned clip.
_DROPPED_CLIP_FRAMES = 2


class DsmFamily(Family):
    """What the two DSM families share."""

    @cached_property
    def config(self) -> DsmConfig:
        return DsmConfig.parse(self.bundle.config)

    @property
    def prefill_chunk(self) -> int:
        return self.config.prefill_chunk


class BuiltinFamily(DsmFamily):
    """The built-in voice: a small DSM model that reads phonemes, and has one voice."""

    has_fixed_voice = True
    why_no_cloning = "it has one voice. Pocket TTS and Qwen3-TTS Base can: see `tritone models`"

    def driver(self, voices: Voices) -> Driver:
        from .driver import DsmDriver

        return DsmDriver(self)

    @property
    def languages(self) -> tuple[str, ...]:
        espeak_voice = self.config.espeak_voice or ""
        return ("en",) if espeak_voice.startswith("en") else ()


class KyutaiFamily(DsmFamily):
    """Kyutai's TTS models. The 1.6B's voices are embeddings, and the 0.75B's are clips."""

    needs_prefill = ("temporal", "codec")
    why_no_cloning = (
        "the encoder of its voices is not published. Give `--voice` a path in kyutai/tts-voices"
    )

    @cached_property
    def kyutai(self) -> KyutaiConfig:
        return KyutaiConfig.parse(self.bundle.config)

    def driver(self, voices: Voices) -> Driver:
        from .kyutai import KyutaiDriver

        return KyutaiDriver(self, voices)

    @property
    def languages(self) -> tuple[str, ...]:
        """The 1.6B speaks English and French, and the 0.75B speaks English."""
        return ("en", "fr") if self.kyutai.attends_to_speakers else ("en",)

    def start_state(self, stage: str, voices: Voices, keys: Sequence[int]) -> StartState:
        if stage == "temporal" and self.kyutai.attends_to_speakers:
            embeddings = [voices.tensors(key)[EMBEDDING] for key in keys if key != NO_VOICE]
            return attending_to(embeddings)

        voice = voices.tensors(keys[0])
        if stage == "temporal":
            return having_heard(voice[CLIP_CODES], self.config, self.bundle.frame_s)
        if stage == "codec" and CLIP_CODES in voice:
            return decoding(voice[CLIP_CODES][:, : self.config.codebooks])
        return StartState()

    def clone(self, samples: NDArray[np.float32], transcript: str | None) -> Arrays:
        from tritone_backend.voices.encoder import encode

        codes = encode(self.bundle, samples)
        return {CLIP_CODES: codes[:-_DROPPED_CLIP_FRAMES, : self.kyutai.voice_codebooks]}
