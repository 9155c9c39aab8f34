"""The shapes of call that a GPU stage is prepared for.

The scheduler keeps to these shapes, so that each call is one launch.
"""

from typing import NamedTuple

from .bundles.manifest import Bundle
from .stages import passage_lengths, prefill_chunk

CHUNK_FRAMES = (1, 2, 4, 8)  # the lengths of chunk that the codec decodes in one launch
_MAX_PROMPT_ROWS = 32
_PASSAGE_ROWS = 4  # in one launch, for the shorter half of the lengths
_MAX_CODEC_FRAMES = 128  # of all the rows in one launch


class Shape(NamedTuple):
    """The size of one call to a stage."""

    rows: int
    length: int  # the positions of a prompt, or the frames of a chunk with the codec's lookahead

    def __str__(self) -> str:
        return f"{self.rows}x{self.length}"


def batches(largest: int) -> list[int]:
    """The batch sizes 1, 8, 32, 64, 128 and so on, and last `largest` itself.

    They are few, because most of a step's time goes on reading the weights, whatever the batch.
    """
    sizes = [size for size in (1, 8) if size < largest]
    size = 32
    while size < largest:
        sizes.append(size)
        size *= 2
    return [*sizes, largest]


def prompt_batches(slots: int) -> list[int]:
    return batches(min(slots, _MAX_PROMPT_ROWS))


def chunk_batches(slots: int, frames: int) -> list[int]:
    """The codec's batch sizes for chunks of this many frames.

    A launch decodes at most 128 frames, or one for each slot if that is more. This bounds its
    scratch memory, and how long a newcomer waits behind it.
    """
    frames_per_launch = max(_MAX_CODEC_FRAMES, slots)
    return batches(min(slots, frames_per_launch // frames))


def shapes(bundle: Bundle, stage: str, operation: str, slots: int, open_ended: bool) -> list[Shape]:
    """The shapes of one operation. `open_ended` is whether it takes more than one length."""
    if operation == "prefill":
        return [Shape(rows=1, length=1)]
    if stage == "codec":
        return _codec_shapes(bundle, slots, open_ended)
    if passage_lengths(bundle):
        return _passage_shapes(passage_lengths(bundle)[operation], slots)

    steps = [Shape(rows, length=1) for rows in batches(slots)]
    if not open_ended:
        return steps
    prompts = [Shape(rows, prefill_chunk(bundle)) for rows in prompt_batches(slots)]
    return steps + prompts


def _passage_shapes(lengths: list[int], slots: int) -> list[Shape]:
    """A long passage has a launch to itself, which bounds the scratch memory."""
    found = [Shape(1, length) for length in lengths]
    if slots > 1:
        rows = min(slots, _PASSAGE_ROWS)
        found += [Shape(rows, length) for length in lengths[: len(lengths) // 2]]
    return found


def _codec_shapes(bundle: Bundle, slots: int, open_ended: bool) -> list[Shape]:
    chunk_lengths = CHUNK_FRAMES if open_ended else (1,)
    found = []
    for frames in chunk_lengths:
        for rows in chunk_batches(slots, frames):
            found.append(Shape(rows, frames + bundle.lookahead_frames))
    return found
