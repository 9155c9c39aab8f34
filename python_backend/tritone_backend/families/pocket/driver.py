"""What Pocket TTS is fed, and when it has ended."""

import math
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tritone_backend.families.feed import Feed, Position, PositionNames
from tritone_backend.families.prompted import PromptedDriver, PromptedGeneration
from tritone_backend.options import Options
from tritone_backend.stages import Arrays
from tritone_backend.text.passages import Passage, Sizes
from tritone_backend.voices.catalog import Voices

from .config import CONTEXT, FRAME, LONGEST_VOICE, START
from .family import PocketFamily
from .text import prepare_text

# Kyutai's package packs sentences together up to 50 tokens. Here only a very short sentence waits
# for the next, so that speech starts sooner.
_PASSAGE_SIZES = Sizes(least=8, most=50)

# The model is not believed if it says that it has ended before this many frames.
_MIN_FRAMES = 6

# Speech goes on for a few frames after the model has said that it has ended.
_FRAMES_AFTER_END = 3
_FRAMES_AFTER_END_OF_SHORT_TEXT = 5
_MAX_WORDS_IN_SHORT_TEXT = 4

# Speech is a runaway once it has outlasted its tokens at this slow rate, by this margin.
_SLOWEST_TOKENS_PER_S = 3
_MARGIN_S = 2


class PocketDriver(PromptedDriver):
    """The driver of a Pocket TTS model."""

    position_names = PositionNames(text="ids", audio="latents")

    def __init__(self, family: PocketFamily, voices: Voices) -> None:
        super().__init__(family)
        self.config = family.config
        self._voices = voices
        tokenizer_path = family.bundle.folder / self.config.tokenizer_name
        self._tokenizer = Tokenizer.from_file(str(tokenizer_path))

    def check(self, options: Options) -> None:
        options.refuse("second_voice", "guidance", "instruction", "whole_text")

    def begin(
        self,
        options: Options,
        random: np.random.Generator,
        before: "PocketGeneration | None" = None,
    ) -> "PocketGeneration":
        if before is None:
            voice_key = self._voices.checked_key(options.voice)
            previous_passage = None
        else:
            voice_key = before.voice_key
            previous_passage = before.passage

        temperature = options.temperature
        if temperature is None:
            temperature = self.config.temperature

        passage = Passage(_PASSAGE_SIZES, self._count_tokens, previous_passage)
        return PocketGeneration(self, passage, voice_key, random, temperature)

    def prepared(self, text: str) -> str:
        return prepare_text(text, self.config.text_rules)

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(self.prepared(text)).ids

    def _count_tokens(self, text: str) -> int:
        return len(self.tokens(text))


class PocketGeneration(PromptedGeneration):
    """A generation whose prompt is its passage's whole text. Later steps read a frame each."""

    def __init__(
        self,
        driver: PocketDriver,
        passage: Passage,
        voice_key: int,
        random: np.random.Generator,
        temperature: float,
    ) -> None:
        # No prefix is cached, because a voice is already the state after one.
        feed = Feed(cached_prefixes=set())
        super().__init__(passage, voice_key, feed, driver.prefill_chunk)

        self._driver = driver
        self._config = driver.config
        self._random = random
        self._noise_scale = np.float32(math.sqrt(temperature))
        # These two are set once the passage is complete.
        self._max_frames = 0
        self._frames_after_end = 0
        # This is set once the model has said that it has ended.
        self._total_frames: int | None = None

    def queue_positions(self) -> None:
        if not self.passage.complete:
            return

        text = self.passage.text
        tokens = self._driver.tokens(text)
        no_latent = np.zeros(self._config.latent_size, np.float32)
        self.feed.pending = [Position(token, no_latent) for token in (*tokens, START)]

        allowance_s = len(tokens) / _SLOWEST_TOKENS_PER_S + _MARGIN_S
        allowed_frames = math.ceil(allowance_s * self._config.frames_per_s)
        free_positions = CONTEXT - LONGEST_VOICE - len(self.feed.pending)
        self._max_frames = min(allowed_frames, free_positions)
        self._frames_after_end = self._config.frames_after_end or self._usual_frames_after_end(text)

    def extra_inputs(self, makes_frame: bool) -> dict[str, Any]:
        if not makes_frame:
            return {}
        noise = self._random.standard_normal((1, self._config.latent_size), np.float32)
        return {"noise": self._noise_scale * noise}

    def accept_frame(self, outputs: Arrays, row: int) -> None:
        may_end = self._total_frames is None and self.frames_made >= _MIN_FRAMES
        if may_end and outputs["ending"][row, 0] > self._config.end_threshold:
            self._total_frames = self.frames_made + self._frames_after_end

        latent = outputs["codes"][row]
        self.add_frame(latent)
        self.feed.pending = [Position(FRAME, latent)]

        self.done = self.frames_made in (self._total_frames, self._max_frames)
        self.overran = self.done and self._total_frames is None

    def _usual_frames_after_end(self, text: str) -> int:
        words = self._driver.prepared(text).split()
        if len(words) <= _MAX_WORDS_IN_SHORT_TEXT:
            return _FRAMES_AFTER_END_OF_SHORT_TEXT
        return _FRAMES_AFTER_END
