"""What a stage is in every runtime: graphs, and a pool of state whose rows start from a voice."""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..bundle import Bundle
from ..families.starts import WORKED_OUT, start
from ..stages import Arrays
from ..voices import VoiceRemovedError, Voices

# Voices whose state is kept. Another's is worked out when a stream starts, while the stage waits.
READY_VOICES = {"temporal": 8, "codec": 64}
_READY_AT_START = 8

Slots = NDArray[np.int64]


class PooledStage(ABC):
    pool: dict[str, Any]  # empty for a stage with no state
    inputs: dict[str, list[str]]  # of each operation, state apart
    frame_by_frame = False  # a codec whose graph decodes one frame a run

    def __init__(self, bundle: Bundle, name: str, slots: int) -> None:
        self.bundle, self.name, self.slots = bundle, name, slots
        self._ready: OrderedDict[tuple[int, ...], Any] = OrderedDict()  # most lately used last
        self._voices = Voices(bundle)
        self._starting = threading.Lock()

    @abstractmethod
    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        """Advances these slots, and no others."""

    @abstractmethod
    def save(self, slot: int) -> Any:
        """A copy of the slot's state."""

    @abstractmethod
    def restore(self, slot: int, saved: Any) -> None:
        """None restores zeros."""

    @abstractmethod
    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        """Into the low corner of the slot's state of this name."""

    def ready_voices(self) -> None:
        if (self.bundle.family, self.name) in WORKED_OUT:
            for voice in reversed(range(min(len(self.bundle.voices), READY_VOICES[self.name], _READY_AT_START))):
                self._start(0, (voice, -1))

    def __call__(self, operation: str, arrays: Arrays) -> Arrays:
        rest = dict(arrays)
        inputs = {name: rest.pop(name) for name in self.inputs[operation]}
        if not self.pool:
            return rest | self.run(operation, inputs, np.arange(len(next(iter(inputs.values())))))
        slots, fresh, voices = rest.pop("rows"), rest.pop("fresh"), rest.pop("voices", None)
        order = slots.tolist()
        if order != sorted(set(order)) or not 0 <= order[0] <= order[-1] < self.slots:  # they become addresses
            raise ValueError(f"rows must ascend within 0 to {self.slots - 1}")
        for i in fresh.nonzero()[0]:
            if voices is None:
                self.restore(order[i], None)
                continue
            try:
                with self._starting:
                    self._start(order[i], tuple(voices[i].tolist()))
            except VoiceRemovedError:
                rest.setdefault("voiceless", np.zeros(len(order), np.int64))[i] = 1
        if not self.frame_by_frame:
            outputs = self.run(operation, inputs, slots)
            return rest | outputs | (_garbled(outputs) if self.name == "temporal" else {})
        codes, ahead = inputs["codes"], self.bundle.lookahead_frames
        windows = (codes[:, i : i + ahead + 1] for i in range(codes.shape[1] - ahead))
        return rest | {"audio": np.hstack([self.run(operation, {"codes": w}, slots)["audio"] for w in windows])}

    def _start(self, slot: int, voices: tuple[int, ...]) -> None:
        if voices in self._ready:
            self._ready.move_to_end(voices)
            self.restore(slot, self._ready[voices])
            return
        self.restore(slot, None)
        state, calls = start(self._voices, self.name, voices)
        for name, values in state.items():
            self.write(slot, name, values)
        if calls:
            for operation, inputs in calls:
                self.run(operation, inputs, np.array([slot]))
            if len(self._ready) == READY_VOICES[self.name]:
                self._ready.popitem(last=False)
            self._ready[voices] = self.save(slot)


def _garbled(outputs: Arrays) -> Arrays:
    """Depth would turn NaN into codes like any others, and so into noise that nothing else would notice."""
    for array in outputs.values():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            return {"garbled": (~np.isfinite(array)).reshape(len(array), -1).any(1).astype(np.int64)}
    return {}
