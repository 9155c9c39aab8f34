"""The seam between the engine and a model: an operation and named arrays in, named arrays out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .bundles.manifest import Bundle

# The most positions that one call prefills, so that listeners get turns during a long prompt.
PREFILL_CHUNK = 32

FETCH_VOICES = "fetch_voices"
"""An operation of the stages that have state, which any thread may call while others run.

It starts to read the files of one row's `voices`, and answers at once whether they are `fetched`.
"""

Arrays = dict[str, NDArray[Any]]
"""Arrays by name. Each is int64 or float32, and has a row for each stream."""

Stage = Callable[[str, Arrays], Arrays]
"""Runs an operation on the arrays that its graph takes, and returns the others with its outputs.

A stage that has state takes these inputs too:

    rows      the streams' slots, in ascending order
    fresh     1 for a row that must forget its past first
    voices    optional: the voices from whose state a fresh row starts
    keep      optional: if not 0, a key under which to cache the row's state after the call
    resume    optional: if not 0, the key of a cached state from which a fresh row starts

It flags the rows that it could not serve, in these optional outputs:

    voiceless   the row's voice has been removed
    garbled     the row's outputs are not numbers
    forgotten   the state to resume from is no longer cached
"""


class Call(NamedTuple):
    """A kind of model step. Streams that ask for the same one can share a batch."""

    stage: str  # "temporal" or "frame"
    operation: str
    is_prompt: bool = False  # whether it is a prefill, which reads several positions of a stream


class Int8Plan(NamedTuple):
    """Which of a stage's matrix products run in int8 on a CPU, and how."""

    kind: str  # one of those in `runtimes/onnx/int8.py`
    name_part: str = ""  # only weights whose names contain this are quantized
    operations: tuple[str, ...] = ()  # if any are named, the others stay in float32


def prefill_chunk(bundle: Bundle) -> int:
    """The most positions in one call, for a temporal stage that takes several."""
    return bundle.config.get("prefill_chunk", PREFILL_CHUNK)


def passage_lengths(bundle: Bundle) -> dict[str, list[int]]:
    """For a temporal stage that reads whole passages, the lengths to which a GPU pads each call.

    They ascend, for each operation. For any other model this is empty.
    """
    return bundle.config.get("passage_lengths", {})


@dataclass(frozen=True)
class Stages:
    """The three callables that are all that the engine sees of a model."""

    temporal: Stage  # a step that makes no frame
    frame: Stage  # a step that makes one: temporal, then depth if the model has it
    codec: Stage  # frames to samples

    @classmethod
    def chain(cls, temporal: Stage, depth: Stage | None, codec: Stage) -> "Stages":
        """Joins temporal and depth into `frame`. With no depth, temporal makes the frame itself."""
        if depth is None:
            return cls(temporal, temporal, codec)

        def frame(operation: str, arrays: Arrays) -> Arrays:
            return depth(operation, temporal(operation, arrays))

        return cls(temporal, frame, codec)
