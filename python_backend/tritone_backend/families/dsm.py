"""Kyutai's Delayed Streams Modeling: text and audio on one clock, the audio some steps behind."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from ..bundle import Bundle
from ..options import Options
from ..scheduler import Call
from ..stages import Arrays
from ..text.phonemes import phonemize
from ..text.words import Word, Words
from .word_machine import NOTHING, Pacing, WordMachine

_TEXT_ONLY, _FRAME = Call("temporal", "step"), Call("frame", "step")
_WORDS_A_READ = 4  # bounds the time that text with nothing to say can take from other streams


class DsmFamily:
    def __init__(self, bundle: Bundle) -> None:
        config, settings = bundle.config, bundle.config["tts_config"]
        self.pacing = Pacing.parse(config)
        self.delay = int(settings["audio_delay"] / bundle.frame_s + 1e-6)  # steps from text to audio
        self.codebook_delays = np.array(config["delays"][1:])  # further steps, for each codebook
        self.final_padding = settings.get("final_padding", 4)
        self.audio_start = config["card"]
        self._temperatures = config["lm_gen_config"]
        self._espeak_voice = settings.get("espeak_voice")
        self._tokenizer = SentencePieceProcessor(model_proto=(bundle.folder / config["tokenizer_name"]).read_bytes())
        self.tokenize("ready")  # loads eSpeak

    def tokenize(self, word: str) -> list[list[int]]:
        """The tokens of each word that is spoken for one written word."""
        spoken = phonemize(word, self._espeak_voice) if self._espeak_voice else (word,)
        unknown = self._tokenizer.unk_id()
        encoded = ([token for token in self._tokenizer.encode(part) if token != unknown] for part in spoken)
        return [tokens for tokens in encoded if tokens]

    def begin(self, options: Options, random: np.random.Generator) -> "DsmTake":
        temperature = self._temperatures["temp"] if options.temperature is None else options.temperature
        return DsmTake(self, temperature, random)

    def inputs(self, call: Call, takes: Sequence["DsmTake"], slots: list[int]) -> Arrays:
        uniform = np.array([take.random.random(1 + len(self.codebook_delays), np.float32) for take in takes])
        temperature = np.array([[take.temperature] for take in takes], np.float32)
        arrays: Arrays = {
            "rows": np.array(slots),
            "fresh": np.array([take.step == 0 for take in takes], np.int64),
            "last_text": np.array([[take.last_text] for take in takes]),
            "last_codes": np.array([take.last_codes for take in takes]),
            "text_choices": np.array([[take.machine.output(False), take.machine.output(True)] for take in takes]),
            "text_temperature": np.minimum(temperature, np.float32(self._temperatures["text_temp"])),
            "text_uniform": uniform[:, :1],
        }
        return arrays | {"temperature": temperature, "uniform": uniform[:, 1:]} if call == _FRAME else arrays

    def advance(self, takes: Sequence["DsmTake"], outputs: Arrays) -> None:
        codes = outputs.get("codes", [None] * len(takes))
        for take, word, row in zip(takes, outputs["word"][:, 0].tolist(), codes, strict=True):
            take.advance(bool(word), row)


class DsmTake:
    def __init__(self, family: DsmFamily, temperature: float, random: np.random.Generator) -> None:
        self.frames: list[NDArray[np.int64]] = []
        self.starts: deque[tuple[int, Word]] = deque()
        self.tokens = self.step = 0
        self.done = False
        self.temperature, self.random = temperature, random
        self.machine = WordMachine(family.pacing)
        self.last_text = family.pacing.text_card
        self.last_codes = np.full(len(family.codebook_delays), family.audio_start)
        self._family = family
        self._written: deque[Word | None] = deque()  # for each waiting word, the written word that it starts
        self._text_complete = False
        self._steps_left = family.delay + family.final_padding  # counts down once the words have run out
        self._recent: deque[NDArray[np.int64]] = deque(maxlen=int(family.codebook_delays.max()) + 1)

    @property
    def _has_words(self) -> bool:
        """Whether the next word and the lookahead are known."""
        return self._text_complete or len(self.machine.waiting) > self._family.pacing.second_stream_ahead

    def read(self, words: Words) -> bool:
        for _ in range(_WORDS_A_READ):
            if self._has_words:
                return False
            if (word := words.pop()) is None:
                self._text_complete = words.exhausted
                self.done = words.exhausted and not self.tokens and not self.machine.waiting
                return False
            for i, tokens in enumerate(self._family.tokenize(word.text)):
                self.machine.waiting.append(tokens)
                self._written.append(None if i else word)
        return not self._has_words

    def call(self) -> Call | None:
        # Padding while text is late would change the speech, so the stream freezes. Forced pads need no text.
        if self.done or not (self._has_words or (self.tokens and self.machine.forced is False)):
            return None
        return _TEXT_ONLY if self.step < self._family.delay else _FRAME

    def advance(self, wants_word: bool, codes: NDArray[np.int64] | None) -> None:
        family, machine, delays = self._family, self.machine, self._family.codebook_delays
        self.last_text = machine.output(wants_word)
        if tokens := machine.advance(wants_word):
            self.tokens += tokens
            if word := self._written.popleft():
                self.starts.append((self.step, word))

        longest = self._recent.maxlen or 1
        if codes is not None:
            self._recent.append(codes)
            if len(self._recent) == longest:  # the slowest codebook of a frame has just been made
                self.frames.append(np.array(self._recent)[delays, np.arange(len(delays))])
        if codes is None or self.step < family.delay + longest:
            known = np.where(self.step < family.delay + delays, NOTHING, NOTHING if codes is None else codes)
            codes = np.where(self.step < delays, family.audio_start, known)
        self.last_codes = codes
        self.step += 1
        self._steps_left -= machine.ended
        self.done = not self._steps_left
