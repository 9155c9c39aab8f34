"""The shapes of call that a GPU stage is prepared for. The scheduler keeps to them, so that a call is one launch."""

from typing import NamedTuple

from .bundles.manifest import Bundle
from .stages import prefill_chunk

CHUNK_FRAMES = 1, 2, 4, 8
_MAX_PROMPT_ROWS = 32
_CODEC_FRAMES = 128  # of all the rows in one launch


class Shape(NamedTuple):
    rows: int
    length: int  # the positions of a prompt, or the frames of a chunk with the codec's lookahead

    def __str__(self) -> str:
        return f"{self.rows}x{self.length}"


def batches(most: int) -> list[int]:
    """The batch sizes up to `most`. They are few, because a step's time is mostly that of reading the weights."""
    usual = (1, 8, *(32 << i for i in range(most.bit_length())))
    return [size for size in usual if size < most] + [most]


def prompt_batches(slots: int) -> list[int]:
    return batches(min(slots, _MAX_PROMPT_ROWS))


def chunk_batches(slots: int, frames: int) -> list[int]:
    """A launch decodes at most 128 frames, or one for each slot. That bounds its scratch, and a newcomer's wait."""
    return batches(min(slots, max(_CODEC_FRAMES, slots) // frames))


def shapes(bundle: Bundle, stage: str, operation: str, slots: int, open_ended: bool) -> list[Shape]:
    """Those of one operation. `open_ended` is whether it takes more than one length."""
    if operation == "prefill":
        return [Shape(1, 1)]
    if stage == "codec":
        chunks = CHUNK_FRAMES if open_ended else [1]
        ahead = bundle.lookahead_frames
        return [
            Shape(rows, frames + ahead)
            for frames in chunks
            for rows in chunk_batches(slots, frames)
        ]
    steps = [Shape(rows, 1) for rows in batches(slots)]
    if not open_ended:
        return steps
    return steps + [Shape(rows, prefill_chunk(bundle)) for rows in prompt_batches(slots)]
