"""The two interfaces through which the engine runs any model.

For each step, the engine lets every generation `read` its text, and asks which `call` it wants.
It batches those that agree, gets the batch's `inputs` from the driver, runs the stage, and gives
the outputs to the driver's `advance`. Frames that appear in a generation go on to the codec.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Call
from tritone_backend.text.words import Word, Words


class WordStart(NamedTuple):
    """A written word, and the frame of its generation in which its sound starts."""

    frame: float
    word: Word


class Generation(Protocol):
    """One generation pass: it starts from the voice's state and speaks a segment, or part of it."""

    frames: list[NDArray[Any]]
    """The frames that have been made. The engine removes them as it sends them to the codec."""

    starts: deque[WordStart]
    """Where its words start, in order. The engine removes them as it reports them."""

    voices: list[int] | None
    """The keys of its two voices, of which the second may be `NO_VOICE`.

    Its rows start from these voices' state. With None they start from zeros.
    """

    done: bool
    """Whether it has made its last frame."""

    overran: bool
    """Whether it is done because it ran far too long for its text."""

    speaks_one_passage: bool
    """Whether the next generation can take up the text after this one has overrun."""

    silent_frames: int
    """How many of its first frames the model is known to leave without speech."""

    muted_frames: int
    """How many of its first frames are replaced by silence."""

    joins: tuple[Call, ...]
    """The calls, beside the one that `call` last returned, that could also run its next step."""

    @property
    def continues(self) -> bool:
        """Whether another generation must speak the rest of its segment."""

    def read(self, words: Words) -> bool:
        """Takes in the words that it needs next. Returns whether it should be asked again at once.

        It reads only a few words at a time, because other streams are waiting.
        """

    def call(self) -> Call | None:
        """What to run next. It is None while the generation waits for text, and once it is done."""


class WholePassage:
    """The base of a generation that reads a whole passage, and makes all its frames in one call.

    Such calls are long, so the scheduler runs one only when no listener would run dry meanwhile.
    """

    def __init__(self) -> None:
        self.expected_frames = 0.0  # about how long the passage is, once it has been read
        self.text_end = 0  # where it ends in the stream's text, in characters

        # In place of frames, it may make samples that need no codec. The engine removes them.
        self.waves: deque[NDArray[np.float32]] = deque()


class Driver(Protocol):
    """The object that feeds one model: it begins generations, and turns them into batches."""

    language: str | None
    """The language in which numbers and the like are read when a caller names none."""

    def check(self, options: Options) -> None:
        """Raises InvalidError for an option that this model cannot honour.

        It runs on its caller's thread. So it also reads any file that `begin` will need, since
        every stream waits while that runs.
        """

    def begin(self, options: Options, random: np.random.Generator, before: Any) -> Generation:
        """A new generation. `before` is the stream's previous one, or None.

        All of the generation's random numbers must come from `random`. The speed in `options` is
        within the family's `own_speeds`.
        """

    def inputs(self, call: Call, generations: Sequence[Any], slots: list[int]) -> Arrays:
        """The arrays for one call, with a row for each generation. `stages.Stage` lists them."""

    def advance(self, generations: Sequence[Any], outputs: Arrays) -> None:
        """Gives each generation its row of that call's outputs."""
