"""The seam between the engine and the models: an operation and named arrays in, named arrays out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .bundles.manifest import Bundle

PREFILL_CHUNK = 32  # most positions in one call, so that streams which are playing get turns within a long prompt

Arrays = dict[str, NDArray[Any]]
"""Each is int64 or float32, with a row per stream."""

Stage = Callable[[str, Arrays], Arrays]
"""Uses the arrays that its graph takes, and hands the others on beside its outputs.

A stage with state also takes `rows`, the streams' slots in ascending order, and `fresh`, which is 1
for a row that must forget its past first. With `voices`, such a row then starts from its voices' state.
Where its voice has been removed, the row is marked in the output `voiceless`; where its outputs are
not numbers, in `garbled`.

Where `keep` is not 0, the row's state after the call is kept under that key. A fresh row starts from
it where `resume` has the key. If the stage has dropped it since, the row is marked in `forgotten`.
"""


class Call(NamedTuple):
    """A kind of model step. Streams that ask for the same one can share a batch."""

    stage: str
    operation: str
    is_prompt: bool = False  # it reads several positions of each stream


class Int8Plan(NamedTuple):
    """Which of a stage's products run in int8 on a CPU, and how."""

    kind: str  # one of those in `runtimes/onnx/int8.py`
    name_part: str = ""  # only weights whose names contain this


def prefill_chunk(bundle: Bundle) -> int:
    """The most positions in one call of a temporal stage that takes several."""
    return bundle.config.get("prefill_chunk", PREFILL_CHUNK)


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
