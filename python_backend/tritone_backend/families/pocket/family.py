"""Kyutai's Pocket TTS: a passage's whole text, then a latent for each frame until the model says that it has ended."""

import math
import re
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tritone_backend.families.feed import Feed
from tritone_backend.families.prompted import PromptedFamily, PromptedTake
from tritone_backend.options import Options
from tritone_backend.stages import Arrays
from tritone_backend.text.passages import Passage, Sizes
from tritone_backend.voices.store import Voices

FRAME, START, VOICE_FRAME, VOICE_START = (
    -1,
    -2,
    -3,
    -4,
)  # in place of a token: what else a position is
CONTEXT = 768  # positions: a voice of 30 s, the longest passage, and its frames
LONGEST_VOICE = 400
# Kyutai packs sentences up to 50 tokens. Here only very short ones wait for the next, so that speech starts sooner.
_SIZES = Sizes(least=8, most=50)
_LEAST_FRAMES = 6
_FEW_WORDS = 4
_ENDING = re.compile(r"""(.*?)([,;:–—-][,;:–— -]*)?(["'”’)\]» ]*)""", re.DOTALL)


class PocketDriver(PromptedFamily["PocketTake"]):
    names = "ids", "latents"

    def __init__(self, voices: Voices) -> None:
        self.bundle, self.config, self._voices = voices.bundle, voices.bundle.config, voices
        self._tokenizer = Tokenizer.from_file(
            str(self.bundle.folder / self.config["tokenizer_name"])
        )
        self.language = self.config.get("language")
        self._replacements = str.maketrans(self.config["replace_characters"])

    def check(self, options: Options) -> None:
        options.refuse("second_voice", "guidance", "instruction", "whole_text")

    def begin(
        self, options: Options, random: np.random.Generator, before: "PocketTake | None" = None
    ) -> "PocketTake":
        passage = Passage(
            _SIZES, lambda text: len(self.tokens(text)), before.passage if before else None
        )
        voice = before.voices[0] if before and before.voices else self._voices.key(options.voice)
        temperature = (
            self.config["default_temperature"]
            if options.temperature is None
            else options.temperature
        )
        return PocketTake(self, passage, voice, random, math.sqrt(temperature))

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(self.prepared(text)).ids

    def prepared(self, text: str) -> str:
        """As the model's training texts were: in its own alphabet, and a whole sentence."""
        config = self.config
        if self._replacements:
            text = re.sub(
                r"(?<=[.!?…]) ?[,;:]", "", " ".join(text.translate(self._replacements).split())
            )
        if config["remove_semicolons"]:
            text = text.replace(";", ",")
        if config["capitalize_first_letter"]:
            text = text[:1].upper() + text[1:]
        body, pause, closers = _ENDING.fullmatch(text).groups()  # type: ignore[union-attr]
        if not config["append_terminal_punctuation"] or (not pause and body.endswith((*".!?…",))):
            return text
        return f"{body.rstrip()}.{closers.strip()}" if pause else f"{text}."


class PocketTake(PromptedTake):
    def __init__(
        self,
        family: PocketDriver,
        passage: Passage,
        voice: int,
        random: np.random.Generator,
        spread: float,
    ) -> None:
        super().__init__(
            passage, voice, Feed(set())
        )  # a voice is already the state after its prefix
        self._family, self._random, self._spread = family, random, np.float32(spread)
        self._blank = np.zeros(family.config["mimi"]["quantizer"]["dimension"], np.float32)
        self._length: int | None = None  # in frames, once the model has said where it ends
        self._most = self._after_ending = 0

    def queue(self) -> None:
        if not self.passage.complete:
            return
        family, text = self._family, self.passage.text
        tokens = family.tokens(text)
        self.feed.pending = [(token, self._blank) for token in (*tokens, START)]
        room = CONTEXT - LONGEST_VOICE - len(self.feed.pending)
        self._most = min(
            math.ceil((len(tokens) / 3 + 2) * family.config["mimi"]["frame_rate"]), room
        )
        usual = 5 if len(family.prepared(text).split()) <= _FEW_WORDS else 3
        self._after_ending = family.config["model_recommended_frames_after_eos"] or usual

    def extras(self, drawing: bool) -> dict[str, Any]:
        if not drawing:
            return {}
        return {
            "noise": self._spread * self._random.standard_normal((1, len(self._blank)), np.float32)
        }

    def take_frame(self, outputs: Arrays, row: int) -> None:
        ends = outputs["ending"][row, 0] > self._family.config["default_eos_threshold"]
        if ends and self._length is None and self.made >= _LEAST_FRAMES:
            self._length = self.made + self._after_ending
        self.add_frame(latent := outputs["codes"][row])
        self.feed.pending = [(FRAME, latent)]
        self.done = self.made in (self._length, self._most)
        self.overran = self.done and self._length is None
