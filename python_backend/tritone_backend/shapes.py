"""The shapes of call that a GPU stage is prepared for. The scheduler keeps to them, so that a call is one launch."""

from typing import NamedTuple

from .bundle import Bundle
from .stages import prefill_chunk

CHUNK_FRAMES = 1, 2, 4, 8
MAX_PROMPT_ROWS = 32
MAX_CODEC_FRAMES = 128  # of all rows in one launch. This bounds its scratch memory, and a newcomer's wait for it


class Shape(NamedTuple):
    rows: int
    length: int  # the positions of a prompt, or the frames of a chunk with the codec's lookahead

    def __str__(self) -> str:
        return f"{self.rows}x{self.length}"


def batches(slots: int, most: int | None = None) -> list[int]:
    """The batch sizes up to `most`. They are few, because a step's time is mostly that of reading the weights."""
    usual = (1, 8, *(32 << i for i in range(slots.bit_length())))
    sizes = [size for size in usual if size < slots] + [slots]
    return [size for size in sizes if most is None or size <= most]


def chunk_batches(slots: int, frames: int) -> list[int]:
    """Single frames go in batches of any size, so that a codec of fixed length can serve every slot."""
    return batches(slots, MAX_CODEC_FRAMES // frames if frames > 1 else None)


def shapes(bundle: Bundle, stage: str, operation: str, slots: int, open_ended: bool) -> list[Shape]:
    """Those of one operation. `open_ended` is whether it takes more than one length."""
    if operation == "prefill":
        return [Shape(1, 1)]
    if stage == "codec":
        chunks = CHUNK_FRAMES if open_ended else [1]
        ahead = bundle.lookahead_frames
        return [Shape(rows, frames + ahead) for frames in chunks for rows in chunk_batches(slots, frames)]
    steps = [Shape(rows, 1) for rows in batches(slots)]
    if not open_ended:
        return steps
    return steps + [Shape(rows, prefill_chunk(bundle)) for rows in batches(slots, MAX_PROMPT_ROWS)]
