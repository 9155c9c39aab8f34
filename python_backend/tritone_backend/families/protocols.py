"""What each kind of model is fed, and when it has ended. The engine knows only these two interfaces."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Call
from tritone_backend.text.words import Word, Words


class Generation(Protocol):
    """A segment's way, or a part's, through a model, from the voice's state to its last frame."""

    frames: list[NDArray[Any]]  # made, and not yet taken away for the codec
    starts: deque[tuple[int, Word]]  # the frame on which each word starts
    voices: (
        list[int] | None
    )  # what its rows start from: the keys of two voices, or -1. None for zeros
    done: bool
    overran: bool  # it is done because it ran far too long for its text
    silent_frames: int  # at its start, which the model is known to leave without speech
    muted_frames: int  # those of them that are replaced by silence
    joins: tuple[Call, ...]  # beside its own call, those that could take its next step as well

    @property
    def continues(self) -> bool:
        """Whether another take is to speak the rest of its segment."""

    def read(self, words: Words) -> bool:
        """Takes in the words that it needs next, a few at a time. True if it should be asked again."""

    def call(self) -> Call | None:
        """What to run next. None while it waits for text, or is done."""


class Driver(Protocol):
    language: str | None  # the code of the one that the model speaks

    def check(self, options: Options) -> None:
        """Raises InvalidError for an option that this model cannot honour."""

    def begin(self, options: Options, random: np.random.Generator, before: Any) -> Generation:
        """`before` is the stream's last take, or None."""

    def inputs(self, call: Call, takes: Sequence[Any], slots: list[int]) -> Arrays: ...

    def advance(self, takes: Sequence[Any], outputs: Arrays) -> None: ...
