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


class Take(Protocol):
    """One segment's way through a model, from the voice's state to its last frame."""

    frames: list[NDArray[Any]]  # made, and not yet taken away for the codec
    starts: deque[tuple[int, Word]]  # the frame on which each word starts
    tokens: int  # of text, spoken or being spoken
    done: bool

    def read(self, words: Words) -> bool:
        """Takes in the words that it needs next, a few at a time. True if it should be asked again."""

    def call(self) -> Call | None:
        """What to run next. None while it waits for text, or is done."""


class Family(Protocol):
    def begin(self, options: Options, random: np.random.Generator) -> Take: ...

    def inputs(self, call: Call, takes: Sequence[Any], slots: list[int]) -> Arrays: ...

    def advance(self, takes: Sequence[Any], outputs: Arrays) -> None: ...


def load_family(bundle: Bundle) -> Family:
    if bundle.family != "dsm":
        raise BundleError(f"{bundle.folder} is of the family {bundle.family!r}, which this version cannot run")
    from .dsm import DsmFamily

    return DsmFamily(bundle)
