"""What Qwen3-TTS is fed, and when it has ended."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from tritone_backend.families.feed import Feed, Position, PositionNames, Prefix
from tritone_backend.families.prompted import PromptedDriver, PromptedGeneration
from tritone_backend.options import Options
from tritone_backend.stages import Arrays
from tritone_backend.text.passages import Passage, Sizes
from tritone_backend.text.words import Words
from tritone_backend.voices.catalog import Voices

from .config import CLIP_CODES, CONTEXT, SPEAKER, TRANSCRIPT
from .family import QwenFamily
from .prompt import first_code_only, opening_positions
from .tokenizer import load_tokenizer

_PASSAGE_SIZES = Sizes(least=60, most=100, clause=80)
# After a transcript, the first frame needs about as much text as a passage holds. So those
# passages are single sentences.
_PASSAGE_SIZES_AFTER_TRANSCRIPT = replace(_PASSAGE_SIZES, least=6)

_CACHED_VOICES = 256
# The model may not end before this many frames.
_MIN_FRAMES = 2
# The model leaves its first frame silent, unless it carries on from a clip.
_SILENT_FRAMES = 1

# Speech is a runaway once it has used up its allowance. Normal speech takes about 0.3 s a token.
_MIN_ALLOWANCE_S = 2.0
_ALLOWANCE_PER_TOKEN_S = 0.8


class QwenDriver(PromptedDriver):
    """The driver of a Qwen3-TTS model."""

    position_names = PositionNames(text="text", audio="last_codes")

    def __init__(self, family: QwenFamily, voices: Voices) -> None:
        super().__init__(family)
        self.config = family.config
        self.frame_s = family.bundle.frame_s
        self.tokenizer = load_tokenizer(family.bundle)
        self.cached_prefixes: set[int] = set()
        self._voices = voices
        self._voice_tensors = lru_cache(_CACHED_VOICES)(voices.tensors)

    def check(self, options: Options) -> None:
        options.refuse("second_voice", "guidance")
        if not self.config.follows_instructions:
            options.refuse("instruction")
        # Making a prompt checks the instruction.
        opening_positions(self.config, self.tokenizer, options, voice={})
        self._voice_tensors(self._voices.checked_key(options.voice))

    def begin(
        self, options: Options, random: np.random.Generator, before: "QwenGeneration | None" = None
    ) -> "QwenGeneration":
        if before is None:
            voice_key = self._voices.checked_key(options.voice)
            previous_passage = None
        else:
            voice_key = before.voice_key
            previous_passage = before.passage
        voice = self._voice_tensors(voice_key)

        sizes = _PASSAGE_SIZES
        if TRANSCRIPT in voice and not options.whole_text:
            sizes = _PASSAGE_SIZES_AFTER_TRANSCRIPT

        passage = Passage(sizes, self._count_tokens, previous_passage)
        return QwenGeneration(self, passage, voice_key, voice, options, random)

    def _count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text).ids)


class QwenGeneration(PromptedGeneration):
    """A generation in which each position pairs a token of the text with the frame before.

    Streamed text goes in a token at a time, and then padding takes its place. Whole text all goes
    in the prompt, and every frame is then paired with padding. A cloned voice's transcript comes
    before the passage's text, and its clip comes before the new frames.
    """

    def __init__(
        self,
        driver: QwenDriver,
        passage: Passage,
        voice_key: int,
        voice: Arrays,
        options: Options,
        random: np.random.Generator,
    ) -> None:
        super().__init__(passage, voice_key, Feed(driver.cached_prefixes), driver.prefill_chunk)
        config = driver.config
        self.silent_frames = 0 if TRANSCRIPT in voice else _SILENT_FRAMES
        self.muted_frames = config.muted_frames

        self._driver = driver
        self._config = config
        # This becomes empty once it has been put in the feed.
        self._opening = opening_positions(config, driver.tokenizer, options, voice)
        self._speaker = voice.get(SPEAKER, np.zeros(config.speaker_size, np.float32))[None]
        self._transcript = voice[TRANSCRIPT].tolist() if TRANSCRIPT in voice else []
        # These frames wait for the tokens that they will be paired with.
        start_frame = first_code_only(config, config.code_ids.bos)
        self._unpaired_frames = [start_frame, *voice.get(CLIP_CODES, ())]

        self._whole_text_option = options.whole_text
        self._reads_whole_text = False
        self._tokens: list[int] = []  # No further word can change these.
        self._tokens_fed = 0  # This also counts the padding that follows the last token.
        self._words_tokenized = 0
        self._tokens_complete = False

        self._random = random
        self._uniform = random.random(config.codebooks, np.float32)
        self._penalty = np.ones(config.first_codebook_size, np.float32)
        temperatures = [config.temperature, config.depth_temperature]
        if options.temperature is not None:
            temperatures = [options.temperature, options.temperature]
        self._temperatures = np.array(temperatures, np.float32)

    def read(self, words: Words) -> bool:
        if self._whole_text_option is None:
            # Qwen's own package reads a text whole, except with Base.
            self._reads_whole_text = words.came_at_once and not self._config.is_base
        else:
            self._reads_whole_text = self._whole_text_option
        return super().read(words)

    def queue_positions(self) -> None:
        self._tokenize_new_words()
        if not self._has_enough_text():
            return

        positions = []
        if self._reads_whole_text:
            positions += self._text_positions()
        positions += self._frame_positions()

        if self._opening:
            self.feed.prefix = self._prefix(len(positions))
        self.feed.pending = self._opening + positions
        self._opening = []

    def extra_inputs(self, makes_frame: bool) -> dict[str, Any]:
        if not makes_frame:
            return {"speaker": self._speaker}

        # Qwen's package lets the model end before it has read all of its text, which drops words.
        has_read_all = self._tokens_complete and self._tokens_fed >= len(self._tokens)
        may_end = has_read_all and self.frames_made >= _MIN_FRAMES
        return {
            "speaker": self._speaker,
            "may_end": [int(may_end)],
            "temperature": self._temperatures,
            "uniform": self._uniform,
            "penalty": self._penalty,
        }

    def accept_frame(self, outputs: Arrays, row: int) -> None:
        codes = outputs["codes"][row]
        if codes[0] == self._config.code_ids.eos:
            self.done = True
            return

        self.add_frame(codes)
        self._unpaired_frames = [codes]
        self._uniform = self._random.random(len(codes), np.float32)
        self._penalty[codes[0]] = self._config.repetition_penalty

        kv_cache_is_full = self.feed.fed >= CONTEXT - 1
        self.overran = kv_cache_is_full or self.frames_made >= self._allowed_frames()
        self.done = self.overran

    def _tokenize_new_words(self) -> None:
        passage = self.passage
        has_new_words = len(passage.words) != self._words_tokenized
        if not has_new_words and passage.complete == self._tokens_complete:
            return
        self._words_tokenized = len(passage.words)
        self._tokens_complete = passage.complete

        encoding = self._driver.tokenizer.encode(passage.text)
        tokens = encoding.ids
        if passage.complete:
            tokens = [*tokens, self._config.text_ids.eos]
        elif passage.words[-1].may_go_on:
            # The tokenizer's last word can still merge with what follows, so its tokens wait.
            last_word_start = encoding.word_ids.index(encoding.word_ids[-1])
            tokens = tokens[:last_word_start]
        self._tokens = self._transcript + tokens

    def _has_enough_text(self) -> bool:
        """Padding belongs only after the text's end, so a frame waits until its token has come."""
        if self.passage.complete:
            return True
        if self._reads_whole_text or not self.passage.words:
            return False
        tokens_waiting = len(self._tokens) - self._tokens_fed
        return tokens_waiting >= len(self._unpaired_frames)

    def _text_positions(self) -> list[Position]:
        """Takes all the tokens that wait, and pairs each with a frame of padding."""
        tokens = self._tokens[self._tokens_fed :]
        if not tokens:
            return []
        self._tokens_fed = len(self._tokens)

        padding = first_code_only(self._config, self._config.code_ids.pad)
        return [Position(token, padding) for token in tokens]

    def _frame_positions(self) -> list[Position]:
        """Takes the frames that wait, and pairs each with the next token, or else with padding."""
        positions = []
        for frame in self._unpaired_frames:
            if self._tokens_fed < len(self._tokens):
                token = self._tokens[self._tokens_fed]
            else:
                token = self._config.text_ids.pad
            positions.append(Position(token, frame))
            self._tokens_fed += 1
        return positions

    def _prefix(self, positions_after_opening: int) -> Prefix:
        """The opening, and the positions after it that hold a token of the voice's transcript."""
        # The last position is never in the prefix, because it must run to make the first frame.
        transcript_positions = min(len(self._transcript), positions_after_opening - 1)
        length = len(self._opening) + transcript_positions

        opening_ids = [(position.text, int(position.audio[0])) for position in self._opening]
        transcript_is_read_whole = self._reads_whole_text and bool(self._transcript)
        return Prefix.of(length, self.voice_key, opening_ids, transcript_is_read_whole)

    def _allowed_frames(self) -> float:
        # Neither the transcript nor the token that ends the text is spoken.
        spoken_tokens = max(len(self._tokens) - len(self._transcript) - 1, 0)
        allowance_s = _MIN_ALLOWANCE_S + _ALLOWANCE_PER_TOKEN_S * spoken_tokens
        return min(allowance_s / self._driver.frame_s, self._config.max_frames)
