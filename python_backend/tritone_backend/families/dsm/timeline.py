"""Where each DSM stream stands at each step: its delay, its start id, and a voice's prefix."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.feed import Piece, position_inputs
from tritone_backend.stages import Arrays

from .word_machine import NOTHING

Codes = NDArray[np.int64]
Position = tuple[list[int], Codes]
"""The text and audio ids that a step reads, for each branch."""


def steps_a_call(bundle: Bundle) -> int:
    """The built-in voice's graph takes one, and so do Kyutai's in a bundle of format 1."""
    return bundle.config.get("prefill_chunk") or 1


def step_inputs(bundle: Bundle, pieces: Sequence[Piece]) -> Arrays:
    if steps_a_call(bundle) > 1:
        return position_inputs(("last_text", "last_codes"), pieces)
    texts, codes = zip(*(piece.positions[0] for piece in pieces), strict=True)
    return {"last_text": np.array(texts), "last_codes": np.array(codes)}


class Timeline:
    """Steps count from the start of the prefix. Codebook k of frame f is made on step f + delay + delays[k]."""

    def __init__(self, bundle: Bundle, prefix: Codes | None = None) -> None:
        config = bundle.config
        self.delay = int(
            config["tts_config"]["audio_delay"] / bundle.frame_s + 1e-6
        )  # steps from text to audio
        self._all_delays = np.array(
            config["delays"][1:]
        )  # further steps, for each codebook that the model reads
        self.delays = self._all_delays[: config.get("codebooks")]  # for those that are made
        self.longest = int(self.delays.max())
        self.first_alone = int(
            self.delays[1:].min()
        )  # steps after the delay that make only the first codebook
        self._prefix = (
            np.zeros((0, len(self.delays)), np.int64)
            if prefix is None
            else prefix[:, : len(self.delays)]
        )
        self.start = len(
            self._prefix
        )  # the step on which the text starts, and the first frame that is new
        self._text_start, self._audio_start = config["text_card"], config["card"]
        self._branches = config.get("branches", 1)
        self._settled = self.start + self.delay + int(self._all_delays.max())
        self._unmade = np.full((len(self._all_delays) - len(self.delays)) * self._branches, NOTHING)
        edges = [0, *np.flatnonzero(np.diff(self.delays)) + 1, len(self.delays)]
        runs = [
            (int(self.delays[start]), slice(int(start), int(stop)))
            for start, stop in pairwise(edges)
        ]
        self._earlier_runs = [
            (delay, run) for delay, run in runs if delay < self.longest
        ]  # of codebooks

    def frame(self, recent: Sequence[Codes]) -> Codes:
        """The frame that the last `longest` + 1 steps' codes complete."""
        if not self.longest:
            return recent[0]
        frame = recent[-1].copy()
        for delay, run in self._earlier_runs:
            frame[run] = recent[delay][run]
        return frame

    def fed(self, step: int, text: int, made: Codes | None) -> Position:
        """What a step reads, given what the step before it made."""
        if made is not None and step > self._settled:  # nearly every step, so it must be quick
            heard = made if self._branches == 1 else made.repeat(self._branches)
            return [text, NOTHING][: self._branches], np.append(heard, self._unmade) if len(
                self._unmade
            ) else heard
        codes = np.full((len(self._all_delays), self._branches), NOTHING)
        frames, count = step - 1 - self.delay - self.delays, len(self.delays)
        if made is not None:
            codes[:count] = np.where(frames >= self.start, made, NOTHING)[:, None]
        if self.start and (known := ((frames >= 0) & (frames < self.start)).nonzero()[0]).size:
            codes[known, 0] = self._prefix[
                frames[known], known
            ]  # the unguided branch hears neither this nor the text
        codes[step <= self._all_delays] = self._audio_start
        texts = [text, NOTHING] if step else [self._text_start] * 2
        return texts[: self._branches], codes.ravel()
