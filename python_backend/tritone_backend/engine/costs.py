"""What speech has cost on this machine lately. Scheduling and admission both plan with it."""

import math
from typing import NamedTuple

from tritone_backend.stages import PREFILL_CHUNK

_STEP_WEIGHT = 0.02  # of the newest step, in the average of steps
_DECAY_A_FRAME = 0.995  # makes the codec's cost an average over the last few hundred frames
_PASSAGE_WEIGHT = 0.25  # of the newest call for a whole passage, in the average of such calls
_ENOUGH_FRAMES = 50  # for that average to say what the machine can do
_RECOVERY_HALF_LIFE_S = 1.0

# A prefill counts as at most this long, or as a step for each of its positions. One that takes
# longer was a voice's first use, which says nothing of the next.
_LONGEST_USUAL_PROMPT_S = 0.25


class _Lowest(NamedTuple):
    """The costs at the moment when the codec was at its fastest."""

    codec_frame_s: float = math.inf
    step_s: float = math.inf
    prompt_frame_s: float = math.inf


class Costs:
    """Moving averages of the time that a model step takes, and the rest for each frame."""

    def __init__(self) -> None:
        self.step_s = 0.0  # for a whole batch, since a row adds little to a step
        self._codec_s = 0.0
        self._prompt_s = 0.0
        self._codec_frames = 0.0
        self._lowest = _Lowest()
        self._passage_frame_s: dict[str, float] = {}  # by operation

    @property
    def codec_frame_s(self) -> float:
        return self._codec_s / max(self._codec_frames, 1)

    @property
    def prompt_frame_s(self) -> float:
        """The time spent on prefills, for each frame that was then decoded."""
        return self._prompt_s / max(self._codec_frames, _ENOUGH_FRAMES)

    @property
    def frame_s(self) -> float:
        """The time to make one frame and decode it. It is 0 until speech has been measured."""
        if not self._codec_frames:
            return 0
        return self.step_s + self.codec_frame_s

    def passage_s(self, operation: str, frames: float) -> float:
        """How long a call for a whole passage will take. The first is taken to be like decoding."""
        return frames * self._passage_frame_s.get(operation, self.codec_frame_s)

    def note_passage(self, operation: str, seconds: float, frames: float) -> None:
        latest_s = seconds / frames
        average_s = self._passage_frame_s.get(operation, latest_s)
        self._passage_frame_s[operation] = average_s + _PASSAGE_WEIGHT * (latest_s - average_s)

    def note_step(self, seconds: float) -> None:
        self.step_s += _STEP_WEIGHT * (seconds - self.step_s)

    def note_prompt(self, seconds: float) -> None:
        longest_s = max(PREFILL_CHUNK * self.step_s, _LONGEST_USUAL_PROMPT_S)
        self._prompt_s += min(seconds, longest_s)

    def note_chunk(self, seconds: float, frames: int) -> None:
        decay = _DECAY_A_FRAME**frames
        self._codec_s = self._codec_s * decay + seconds
        self._prompt_s *= decay
        self._codec_frames = self._codec_frames * decay + frames

        if self._codec_frames > _ENOUGH_FRAMES:
            latest = _Lowest(self.codec_frame_s, self.step_s, self.prompt_frame_s)
            self._lowest = min(self._lowest, latest)

    def note_idle(self, seconds: float) -> None:
        """Moves the costs back toward their lowest, while there is no speech to measure.

        Otherwise one slow spell could shut callers out.
        """
        recovered = 1 - 0.5 ** (seconds / _RECOVERY_HALF_LIFE_S)
        codec_excess_s = max(self.codec_frame_s - self._lowest.codec_frame_s, 0)
        step_excess_s = max(self.step_s - self._lowest.step_s, 0)
        prompt_excess_s = max(self.prompt_frame_s - self._lowest.prompt_frame_s, 0)
        self._codec_s -= recovered * codec_excess_s * self._codec_frames
        self._prompt_s -= recovered * prompt_excess_s * self._codec_frames
        self.step_s -= recovered * step_excess_s
