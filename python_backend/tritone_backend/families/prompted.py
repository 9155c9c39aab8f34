"""What Pocket TTS and Qwen3-TTS share: a take is one passage, which starts with a prompt of many positions."""

import unicodedata
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..scheduler import Call
from ..stages import Arrays
from ..text.passages import Passage
from ..text.words import Word, Words

PIECE = 32  # most positions in one call, so that streams which are playing get their turns between a prompt's pieces
_PROMPT, _PROMPTS_END, _FRAME = Call("temporal", "step", True), Call("frame", "step", True), Call("frame", "step")
_LETTERS_A_FRAME = 1.2  # 15 a second. Neither model tells where a word starts, so that is estimated from this

Position = tuple[int, NDArray[Any]]
"""What the model reads at one position: an id on the text side, and a frame."""


class PromptedTake(ABC):
    def __init__(self, passage: Passage, voice: int) -> None:
        self.frames: list[NDArray[Any]] = []
        self.starts: deque[tuple[int, Word]] = deque()
        self.voices: list[int] | None = [voice, -1]
        self.done = self.overran = False
        self.passage = passage
        self.pending: list[Position] = []
        self.fed = self.made = 0  # positions, and frames
        self._timed = self._letters = 0

    @abstractmethod
    def queue(self) -> None:
        """Fills `pending`, if the text allows."""

    @abstractmethod
    def extras(self, drawing: bool) -> dict[str, Any]:
        """Its row of each input beside the positions. `drawing` is whether the call makes a frame."""

    @abstractmethod
    def take_frame(self, outputs: Arrays, row: int) -> None: ...

    @property
    def continues(self) -> bool:
        return not self.passage.last

    def read(self, words: Words) -> bool:
        again = self.passage.read(words)
        self.done |= self.passage.last and not self.passage.words
        if not (self.done or self.pending):
            self.queue()
        return again

    def call(self) -> Call | None:
        if self.done or not self.pending:
            return None
        return _PROMPT if len(self.pending) > PIECE else _PROMPTS_END if len(self.pending) > 1 else _FRAME

    def add_frame(self, frame: NDArray[Any]) -> None:
        self.frames.append(frame)
        self.made += 1
        for word in self.passage.words[self._timed :]:
            if word.text and word.spoken:
                self.starts.append((round(self._letters / _LETTERS_A_FRAME), word))
            self._letters += 1 + sum(3 if unicodedata.east_asian_width(char) == "W" else 1 for char in word.said)
        self._timed = len(self.passage.words)


T = TypeVar("T", bound=PromptedTake)


class PromptedFamily(Generic[T]):
    names: tuple[str, str]  # of the inputs that take a position's two parts

    def inputs(self, call: Call, takes: Sequence[T], slots: list[int]) -> Arrays:
        rows = []
        for take in takes:
            piece = take.pending[:PIECE]
            row = {"fresh": int(not take.fed), "voices": take.voices, "count": [len(piece)]}
            rows.append(
                row | dict(zip(self.names, zip(*piece, strict=True), strict=True)) | take.extras(call != _PROMPT)
            )
        return {name: np.array([row[name] for row in rows]) for name in rows[0]} | {"rows": np.array(slots)}

    def advance(self, takes: Sequence[T], outputs: Arrays) -> None:
        for row, take in enumerate(takes):
            take.fed += min(len(take.pending), PIECE)
            del take.pending[:PIECE]
            if "codes" in outputs:
                take.take_frame(outputs, row)
