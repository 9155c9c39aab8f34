"""What each kind of model is fed, and when it has ended. The engine knows only these two interfaces."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..bundle import Bundle, BundleError
from ..options import Options
from ..scheduler import Call
from ..stages import Arrays
from ..text.words import Word, Words
from . import kyutai_voices


class Take(Protocol):
    """One segment's way through a model, from the voice's state to its last frame."""

    frames: list[NDArray[Any]]  # made, and not yet taken away for the codec
    starts: deque[tuple[int, Word]]  # the frame on which each word starts
    tokens: int  # of text, spoken or being spoken
    pause_frames: int  # that the text has asked for so far
    voices: list[int] | None  # what its rows start from: two places in the bundle's voices, or -1. None for zeros
    done: bool

    def read(self, words: Words) -> bool:
        """Takes in the words that it needs next, a few at a time. True if it should be asked again."""

    def call(self) -> Call | None:
        """What to run next. None while it waits for text, or is done."""


class Family(Protocol):
    def check(self, options: Options) -> None:
        """Raises InvalidError for an option that this model cannot honour."""

    def begin(self, options: Options, random: np.random.Generator, before: Any) -> Take:
        """`before` is the take of the stream's last segment, or None."""

    def inputs(self, call: Call, takes: Sequence[Any], slots: list[int]) -> Arrays: ...

    def advance(self, takes: Sequence[Any], outputs: Arrays) -> None: ...


def load_family(bundle: Bundle) -> Family:
    if bundle.family not in ("dsm", "kyutai"):
        raise BundleError(f"{bundle.folder} is of the family {bundle.family!r}, which this version cannot run")
    from .dsm import DsmFamily

    return DsmFamily(bundle)


def priming(bundle: Bundle, stage: str, voices: Sequence[int]) -> list[tuple[str, Arrays]]:
    """The calls, for one row, that take a stage's state from zeros to where a take in these voices starts."""
    return kyutai_voices.priming(bundle, stage, voices) if bundle.family == "kyutai" else []
