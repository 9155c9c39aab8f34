"""One passage's way through Kokoro: its words, then its durations, and then all of its frames."""

from collections import deque
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritone_backend.families.protocols import WholePassage, WordStart
from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Call
from tritone_backend.text.passages import Passage, Sizes
from tritone_backend.text.sentences import ends_clause
from tritone_backend.text.words import Words

from .script import Script, Speaker
from .timing import MUTED_FRAMES, SILENT_FRAMES, Timing

# These count characters. A listener waits for a segment's first passage, so a clause can end that.
# The model can add a hiss to a shorter clause that it reads alone.
_MOST_CHARS = 200
_LEAST_CLAUSE_CHARS = 20

_USUAL_FRAMES_PER_SYMBOL = 1.3
_FRAMES_PER_WAVE = 40


class Limits(NamedTuple):
    """The longest passage that the stages are prepared for."""

    symbols: int
    ticks: int


class _Awaiting(Enum):
    """What a generation needs next. The value is the call that gives it."""

    WORDS = None
    DURATIONS = Call("temporal", "text", is_prompt=True)
    FRAMES = Call("frame", "step", is_prompt=True)
    SAMPLES = Call("temporal", "whole", is_prompt=True)


class KokoroGeneration(WholePassage):
    """A generation of Kokoro, which draws no random numbers."""

    voices: list[int] | None = None  # A voice is an input of each call, and starts no state.
    overran = False
    speaks_one_passage = True
    silent_frames = SILENT_FRAMES
    muted_frames = MUTED_FRAMES
    joins: tuple[Call, ...] = ()

    sequence: NDArray[Any]
    """What its next call reads: symbols, or an encoding for each tick."""

    style: NDArray[np.float32]
    _script: Script
    _timing: Timing

    def __init__(
        self,
        options: Options,
        speaker: Speaker,
        limits: Limits,
        before: "KokoroGeneration | None",
    ) -> None:
        super().__init__()
        self.frames: list[NDArray[Any]] = []
        self.starts: deque[WordStart] = deque()
        self.done = False

        self._options = options
        self._speaker = speaker
        self._limits = limits
        self._awaiting = _Awaiting.WORDS
        self._overflow: Script | None = None  # the phonemes that this pass has no room for

        self._passage: Passage
        if before and before._overflow:
            self._passage = before._passage
            self._take_script(before._overflow)
        else:
            sizes = _sizes(options, opens_segment=before is None or not before.continues)
            self._passage = Passage(sizes, len, before._passage if before else None)

    @property
    def continues(self) -> bool:
        return not self._passage.last or self._overflow is not None

    def read(self, words: Words) -> bool:
        if self.done or self._awaiting is not _Awaiting.WORDS:
            return False

        read_again = self._passage.read(words)
        if self._passage.complete:
            self._take_script(self._speaker.script(self._passage.words))
        return read_again

    def call(self) -> Call | None:
        return None if self.done else self._awaiting.value

    def advance(self, outputs: Arrays) -> None:
        """Takes its row of a call's outputs, which may be padded."""
        length = len(self.sequence)
        if self._awaiting is _Awaiting.DURATIONS:
            self._take_durations(outputs["durations"][:length], outputs["hidden"][:length])
            return

        if self._awaiting is _Awaiting.FRAMES:
            constants = np.concatenate([self.style[0], outputs["estimate"]])
            features = outputs["hidden"][:length]
            self.frames += self._timing.frames(features, outputs["source"][:length], constants)
        else:
            frames = self._timing.decoded(outputs["audio"][:length])
            for first in range(0, len(frames), _FRAMES_PER_WAVE):
                self.waves.append(frames[first : first + _FRAMES_PER_WAVE].ravel())
        self.done = True

    def _take_script(self, script: Script) -> None:
        self._script, self._overflow = script.split(self._limits.symbols)
        if not self._script.symbols:
            self.done = True
            return

        self.sequence = np.array(self._script.padded())
        self.style = self._speaker.style(len(self._script.symbols))
        self.expected_frames = len(self.sequence) * _USUAL_FRAMES_PER_SYMBOL / self._options.speed
        last_word = self._passage.words[-1]
        self.text_end = last_word.offset + len(last_word.text)
        self._awaiting = _Awaiting.DURATIONS

    def _take_durations(self, durations: NDArray[np.float32], encodings: NDArray[Any]) -> None:
        sentence_goes_on = self.continues and ends_clause(self._passage.words[-1].said)
        timing = Timing(durations, self._options.speed, self._limits.ticks, sentence_goes_on)
        self._timing = timing
        for cue in self._script.cues:
            self.starts.append(WordStart(timing.frame_of(cue.symbol), cue.word))

        self.sequence = encodings.repeat(timing.ticks, 0)
        self.expected_frames = timing.frame_count
        self._awaiting = _Awaiting.SAMPLES if self._options.exact else _Awaiting.FRAMES


def _sizes(options: Options, opens_segment: bool) -> Sizes:
    """Every sentence is a passage. A slow one is cut sooner, so that it lasts no longer."""
    most = round(_MOST_CHARS * min(options.speed, 1))
    stops_at_clause = opens_segment and not (options.exact or options.whole_text)
    return Sizes(least=1, most=most, clause=_LEAST_CLAUSE_CHARS if stops_at_clause else None)
