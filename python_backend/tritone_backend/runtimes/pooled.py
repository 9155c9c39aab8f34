"""What a stage is in every runtime: graphs, and a pool of state whose rows start from a voice."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.starts import WORKED_OUT, start
from tritone_backend.stages import Arrays
from tritone_backend.voices.store import VoiceRemovedError, Voices

from .kept import KeptStates, Saved

# The memory for the states of voices and of prompts' prefixes, in whole rows. Only what is filled counts.
# A voice that does not fit is worked out again when a stream starts, while the stage waits.
KEPT_ROWS = {"temporal": 8, "codec": 64}
_READY_AT_START = 8

Slots = NDArray[np.int64]
Keys = NDArray[np.int64]  # or flags, for each row of a call
Run = Callable[[Arrays, Slots], Arrays]


class PooledStage(ABC):
    pool: dict[str, Any]  # empty for a stage with no state
    inputs: dict[str, list[str]]  # of each operation, state apart

    def __init__(self, bundle: Bundle, name: str, slots: int) -> None:
        self.bundle, self.name, self.slots = bundle, name, slots
        self._voices = Voices(bundle)
        self._starting = threading.Lock()

    @abstractmethod
    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        """Advances these slots, and no others."""

    @abstractmethod
    def frames_at_once(self, rows: int, frames: int) -> int:
        """How many of a chunk's frames the codec can decode in one run."""

    @abstractmethod
    def save(self, slot: int) -> Any:
        """A copy of the slot's state, without the empty part of its KV caches."""

    @abstractmethod
    def restore(self, slot: int, saved: Any) -> None:
        """None restores zeros."""

    @abstractmethod
    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        """Into the low corner of the slot's state of this name."""

    def graph_counts(self) -> tuple[int, int] | None:
        """On a GPU: how many of its launches are CUDA graphs, and how many it has."""
        return None

    def ready_voices(self) -> None:
        if (self.bundle.family, self.name) in WORKED_OUT:
            for voice in reversed(
                range(min(len(self.bundle.voices), KEPT_ROWS[self.name], _READY_AT_START))
            ):
                self._start_from_voices(0, (voice, -1))

    def __call__(self, operation: str, arrays: Arrays) -> Arrays:
        if self.name == "temporal" and operation in self.bundle.stages["depth"]:
            operation = "step"  # a frame's operation is that of its depth
        run = self._decode if self.name == "codec" else partial(self.run, operation)
        return self.advance(arrays, self.inputs[operation], run)

    def advance(self, arrays: Arrays, names: list[str], run: Run) -> Arrays:
        """Serves a call, as `stages.Stage` describes it, with a function that takes the arrays of these names."""
        rest = dict(arrays)
        inputs = {name: rest.pop(name) for name in names}
        if not self.pool:
            return _with_garbled(rest, run(inputs, np.arange(len(inputs[names[0]]))))

        slots = rest.pop("rows")
        order = slots.tolist()
        if (
            order != sorted(set(order)) or not 0 <= order[0] <= order[-1] < self.slots
        ):  # they become addresses
            raise ValueError(f"rows must ascend within 0 to {self.slots - 1}")
        keep = rest.pop("keep", None)
        marks = self._start_fresh_rows(
            order, rest.pop("fresh"), rest.pop("voices", None), rest.pop("resume", None)
        )
        outputs = run(inputs, slots)
        if self.name == "codec":  # the engine looks at its samples anyway
            return rest | marks | outputs
        outputs = _with_garbled(rest | marks, outputs)
        if keep is not None:
            self._keep_prefixes(order, keep, outputs)
        return outputs

    def _start_fresh_rows(
        self, slots: list[int], fresh: Keys, voices: Keys | None, resume: Keys | None
    ) -> Arrays:
        """Returns the outputs that mark the rows which could not start."""
        marks: Arrays = {}
        for i in fresh.nonzero()[0]:
            voice_keys = None if voices is None else tuple(voices[i].tolist())
            prefix = 0 if resume is None else int(resume[i])
            mark = self._start(slots[i], voice_keys, prefix)
            if mark:
                marks.setdefault(mark, np.zeros(len(slots), np.int64))[i] = 1
        return marks

    def _keep_prefixes(self, slots: list[int], keep: Keys, outputs: Arrays) -> None:
        """A row that is marked has the wrong state, so it is not kept."""
        marks = [outputs[name] for name in ("voiceless", "forgotten", "garbled") if name in outputs]
        for i in keep.nonzero()[0]:
            key = int(keep[i])
            is_marked = any(mark[i] for mark in marks)
            if not is_marked and key not in self._kept:
                self._kept.add(key, self.save(slots[i]))

    @cached_property
    def _kept(self) -> KeptStates:
        row = sum(math.prod(state.shape[1:]) for state in self.pool.values())
        return KeptStates(KEPT_ROWS[self.name] * row)

    def _decode(self, inputs: Arrays, slots: Slots) -> Arrays:
        """In one run, unless the chunk has a shape that the runtime is not prepared for."""
        codes, ahead, parts = inputs["codes"], self.bundle.lookahead_frames, []
        while codes.shape[1] > ahead:
            frames = self.frames_at_once(len(slots), codes.shape[1] - ahead)
            parts.append(self.run("step", {"codes": codes[:, : frames + ahead]}, slots)["audio"])
            codes = codes[:, frames:]
        return {"audio": parts[0] if len(parts) == 1 else np.hstack(parts)}

    def _start(self, slot: int, voices: tuple[int, ...] | None, prefix: int) -> str | None:
        """Gives a fresh row its state. If it cannot, returns the name of the output that says so."""
        if prefix:
            if prefix not in self._kept:
                self.restore(slot, None)
                return "forgotten"
            self.restore(slot, self._kept.use(prefix))
        elif voices is None:
            self.restore(slot, None)
        else:
            try:
                with self._starting:
                    self._start_from_voices(slot, voices)
            except VoiceRemovedError:
                return "voiceless"
        return None

    def _start_from_voices(self, slot: int, voices: tuple[int, ...]) -> None:
        if voices in self._kept:
            self.restore(slot, self._kept.use(voices))
            return
        self.restore(slot, None)
        state, calls = start(self._voices, self.name, voices)
        for name, values in state.items():
            self.write(slot, name, values)
        for operation, inputs in calls:
            self.run(operation, inputs, np.array([slot]))
        saved: Saved = self.save(slot) if state or calls else None
        self._kept.add(voices, saved)


def _with_garbled(rest: Arrays, outputs: Arrays) -> Arrays:
    """Sampling turns NaN into codes like any others, and so into noise that nothing else would notice."""
    joined = rest | outputs
    for array in outputs.values():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            rows = (~np.isfinite(array)).reshape(len(array), -1).any(1)
            joined["garbled"] = joined.get("garbled", 0) | rows.astype(np.int64)
    return joined
