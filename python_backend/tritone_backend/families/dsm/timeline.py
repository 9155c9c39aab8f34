"""What a DSM model reads on its audio streams at each step, and how its codes become frames."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritone_backend.families.feed import Position, PositionNames, PrefillChunk, position_inputs
from tritone_backend.stages import Arrays

from .config import DsmConfig
from .word_machine import NOTHING

Codes = NDArray[np.int64]

_INPUT_NAMES = PositionNames(text="last_text", audio="last_codes")


class _DelayGroup(NamedTuple):
    """Neighbouring codebooks that have the same delay."""

    delay: int
    codebooks: slice


class Timeline:
    """The schedule of a DSM model's streams, for one voice.

    Steps and frames count from the start of the voice's clip, if it has one. Codebook k of frame f
    is made on step f + audio_delay + codebook_delays[k].
    """

    def __init__(self, config: DsmConfig, frame_s: float, clip: Codes | None = None) -> None:
        # The margin keeps a delay that is a whole number of frames from being rounded down.
        self.audio_delay = int(config.audio_delay_s / frame_s + 1e-6)

        # The model reads all of its codebooks, even in a bundle that makes only the first few.
        self._read_delays = np.array(config.codebook_delays)
        self.codebook_delays = self._read_delays[: config.codebooks]
        self.codebooks = len(self.codebook_delays)
        self.max_codebook_delay = int(self.codebook_delays.max())
        # After the audio delay, this many steps make only the first codebook.
        self.first_codebook_steps = int(self.codebook_delays[1:].min())

        if clip is None:
            clip = np.zeros((0, self.codebooks), np.int64)
        self._clip = clip[:, : self.codebooks]
        # The text starts on this step, and the frame of this number is the first that is new.
        self.start = len(self._clip)

        self._branches = config.branches
        # A stream's start id is the one just past its vocabulary.
        self._text_start_id = config.pacing.text_card
        self._audio_start_id = config.audio_card
        # After this step, each step reads just what the one before it made.
        self._last_irregular_step = self.start + self.audio_delay + int(self._read_delays.max())

        unmade_codebooks = len(self._read_delays) - self.codebooks
        self._unmade_codes = np.full(unmade_codebooks * self._branches, NOTHING)

        groups = _delay_groups(self.codebook_delays.tolist())
        self._earlier_groups = [group for group in groups if group.delay < self.max_codebook_delay]

    def frame(self, recent: Sequence[Codes]) -> Codes:
        """The frame that is completed by the codes of the last `max_codebook_delay` + 1 steps."""
        if self.max_codebook_delay == 0:
            return recent[0]

        frame = recent[-1].copy()
        for delay, codebooks in self._earlier_groups:
            frame[codebooks] = recent[delay][codebooks]
        return frame

    def position(self, step: int, text: int, made: Codes | None) -> Position:
        """What a step reads, given the text id and the codes that the step before it made."""
        if step == 0:
            texts = [self._text_start_id] * self._branches
        elif self._branches == 1:
            texts = [text]
        else:
            # The unguided branch does not hear the text.
            texts = [text, NOTHING]

        if made is None or step <= self._last_irregular_step:
            return Position(texts, self._early_codes(step, made))

        # Nearly every step comes here, so this path must be quick.
        codes = made
        if self._branches > 1:
            codes = codes.repeat(self._branches)
        if len(self._unmade_codes):
            codes = np.append(codes, self._unmade_codes)
        return Position(texts, codes)

    def _early_codes(self, step: int, made: Codes | None) -> Codes:
        """The codes for a step on which some codebooks have not begun, or are still in the clip."""
        codes = np.full((len(self._read_delays), self._branches), NOTHING)
        # This is the frame that each codebook had reached on the step before.
        frames = step - 1 - self.audio_delay - self.codebook_delays

        if made is not None:
            new_codes = np.where(frames >= self.start, made, NOTHING)
            codes[: self.codebooks] = new_codes[:, None]

        if self.start:
            in_clip = np.flatnonzero((frames >= 0) & (frames < self.start))
            # Only the first branch hears the clip, because the second is unguided.
            codes[in_clip, 0] = self._clip[frames[in_clip], in_clip]

        not_begun = step <= self._read_delays
        codes[not_begun] = self._audio_start_id
        return codes.ravel()


def step_inputs(config: DsmConfig, chunks: Sequence[PrefillChunk]) -> Arrays:
    """The chunks' positions, as the temporal graph takes them."""
    if config.prefill_chunk > 1:
        return position_inputs(_INPUT_NAMES, chunks)

    # A graph that reads one step has no axis for the positions, and takes no count.
    positions = [chunk.positions[0] for chunk in chunks]
    return {
        _INPUT_NAMES.text: np.array([position.text for position in positions]),
        _INPUT_NAMES.audio: np.array([position.audio for position in positions]),
    }


def _delay_groups(delays: list[int]) -> list[_DelayGroup]:
    groups = []
    first = 0
    for delay, members in groupby(delays):
        stop = first + len(list(members))
        groups.append(_DelayGroup(delay, slice(first, stop)))
        first = stop
    return groups
