"""The symbols that Kokoro reads for a passage, and where each written word starts among them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritone_backend.text.words import Word

_EDGE = 0  # This symbol opens and closes every passage.


class Vocabulary:
    """The number of each symbol that the model knows."""

    def __init__(self, tokenizer_json: bytes) -> None:
        self._numbers: dict[str, int] = json.loads(tokenizer_json)["model"]["vocab"]

    def encode(self, phonemes: str) -> list[int]:
        return [self._numbers[symbol] for symbol in phonemes if symbol in self._numbers]


class Cue(NamedTuple):
    """A written word, and how many of its passage's symbols come before it."""

    symbol: int
    word: Word


@dataclass(frozen=True)
class Script:
    """What the model is to say in one pass."""

    symbols: list[int]
    cues: list[Cue]

    @classmethod
    def of(cls, words: Sequence[Word], phonemes: Sequence[str], vocabulary: Vocabulary) -> "Script":
        """`phonemes` has an entry for each word."""
        symbols: list[int] = []
        cues = []
        for word, spoken in zip(words, phonemes, strict=True):
            if symbols and spoken and word.spoken:
                symbols += vocabulary.encode(" ")
            if word.text and word.spoken:
                cues.append(Cue(len(symbols), word))
            symbols += vocabulary.encode(spoken)
        return cls(symbols, cues)

    def split(self, length: int) -> tuple["Script", "Script | None"]:
        """Its first words, in at most this many symbols, and the rest if there is more."""
        if len(self.symbols) <= length:
            return self, None

        cut = max((cue.symbol for cue in self.cues if 0 < cue.symbol <= length), default=length)
        early = [cue for cue in self.cues if cue.symbol < cut]
        late = [Cue(cue.symbol - cut, cue.word) for cue in self.cues[len(early) :]]
        return Script(self.symbols[:cut], early), Script(self.symbols[cut:], late)

    def padded(self) -> list[int]:
        return [_EDGE, *self.symbols, _EDGE]


class Speaker(NamedTuple):
    """A voice, or a blend: how it pronounces, and each of its voices' weight and styles."""

    script: Callable[[Sequence[Word]], Script]
    styles: list[tuple[float, NDArray[np.float32]]]

    def style(self, symbol_count: int) -> NDArray[np.float32]:
        """A voice has a style for each length of passage, starting with that of one symbol."""
        return np.sum([weight * styles[symbol_count - 1] for weight, styles in self.styles], 0)
