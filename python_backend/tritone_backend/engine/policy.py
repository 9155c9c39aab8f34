"""The numbers that tune scheduling and admission. `profiles.py` has those that servers use."""

from dataclasses import dataclass
from typing import NamedTuple


class ChunkShape(NamedTuple):
    """A size of codec call that a GPU runs in one launch."""

    frames: int
    max_streams: int


@dataclass(frozen=True)
class Policy:
    """One trade between the time to first audio and the number of streams that can be served."""

    # The time that is allowed for a newcomer's first few chunks, while it goes before listeners.
    # It is `ramp_s`, plus the measured cost of `ramp_steps` steps.
    ramp_s: float = 0.15
    ramp_steps: int = 0

    first_chunk_frames: int = 1
    max_chunk_frames: int = 8

    # A stream joins other streams' steps until this many of its frames wait for the codec.
    lead_frames: int = 0

    # Making a listener's next chunk may take this share of the audio that it has buffered.
    chunk_share: float = 0.25

    # Whether a newcomer's silent frames wait for its first audible chunk, and share its call.
    waits_out_silence: bool = False

    # Whether a quick model's next steps wait while a lone stream's first chunk is decoded and
    # sent. On shared cores, they would slow it.
    first_chunk_runs_alone: bool = False

    # The most streams in one prefill call, and in one codec call.
    prompt_batch: int = 1
    codec_batch: int = 1

    # A codec call may have more frames and streams than those limits, while it would still be over
    # within this time. It is for a cheap codec that is a Triton model, and so is dear to reach.
    quick_call_s: float = 0.0

    # The calls that the codec is prepared for, shortest first. With none, it takes any shape.
    chunk_shapes: tuple[ChunkShape, ...] = ()

    # How many codec calls run at once.
    codec_workers: int = 1

    # Streams are admitted while the codec and the steps each stay under this share of real time.
    # It leaves a margin, because on shared cores each slows the other.
    max_load: float = 0.7

    # Whether the codec and the steps take turns on one device. Then `max_load` bounds their sum.
    shares_a_device: bool = False
