"""What a stage is in every runtime: some graphs, and a pool of state with a row for each slot."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import StrEnum
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.registry import voice_starts
from tritone_backend.stages import FETCH_VOICES, Arrays
from tritone_backend.voices.catalog import NO_VOICE, VoiceRemovedError
from tritone_backend.voices.starts import StartStates

from .kept import KeptStates, Saved

KEPT_ROWS = {"temporal": 8, "codec": 64}
"""The memory that each stage has for the states of voices and prefixes, in whole rows.

Only the filled part of a KV cache counts. A voice that does not fit is prefilled again when a
stream starts, and the stage's other streams wait for that.
"""

_MAX_VOICES_READY_AT_START = 8

Slots = NDArray[np.int64]
Run = Callable[[Arrays, Slots], Arrays]


class _RowFault(StrEnum):
    """The name of an output that is 1 for each row to which this has happened."""

    VOICELESS = "voiceless"  # Its voice has been removed.
    FORGOTTEN = "forgotten"  # The prefix that it asked to start from is no longer kept.
    GARBLED = "garbled"  # Its outputs are not numbers.


class PooledStage(ABC):
    """The base of every runtime's stage. It serves the calls that `stages.Stage` describes.

    It starts each fresh row from zeros, from a voice or from a prefix, and keeps those states for
    later rows. A subclass runs the graphs, and owns the memory of the pool.
    """

    pool: dict[str, Any]
    """Each part of the state, by name. It is empty for a stage that has no state."""

    inputs: dict[str, list[str]]
    """The names of each operation's inputs, apart from the state."""

    def __init__(self, bundle: Bundle, name: str, slots: int) -> None:
        self.bundle = bundle
        self.name = name
        self.slots = slots
        self._starts = voice_starts(bundle, name)
        self._start_states = StartStates(self._starts)
        # Several codec workers can start rows at once, and they share the kept states.
        self._start_lock = threading.Lock()

        # A call for a frame names an operation of the depth stage. To temporal, each is a step.
        self._frame_operations = bundle.stages.get("depth", {}) if name == "temporal" else {}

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
        """Gives the slot a state that `save` returned. None restores zeros."""

    @abstractmethod
    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        """Writes into the low corner of the slot's state of this name."""

    def graph_counts(self) -> tuple[int, int] | None:
        """On a GPU, how many of its launches are CUDA graphs, and how many launches it has."""
        return None

    def ready_voices(self) -> None:
        """Prefills the first presets. A subclass calls this once it can run."""
        if not self._starts.needs_prefill:
            return

        count = min(len(self.bundle.voices), KEPT_ROWS[self.name], _MAX_VOICES_READY_AT_START)
        # The default voice goes last, so that it is the last to be dropped.
        for voice_key in reversed(range(count)):
            self._start_from_voices(0, (voice_key, NO_VOICE))

    def __call__(self, operation: str, arrays: Arrays) -> Arrays:
        if operation == FETCH_VOICES:
            voice_keys = tuple(arrays["voices"][0].tolist())
            fetched = voice_keys in self._kept or self._start_states.fetch(voice_keys)
            return {"fetched": np.array([fetched], np.int64)}

        if operation in self._frame_operations:
            operation = "step"
        run = self._decode if self.name == "codec" else partial(self.run, operation)
        return self.advance(arrays, self.inputs[operation], run)

    def advance(self, arrays: Arrays, names: list[str], run: Run) -> Arrays:
        """Serves a call with `run`, which takes the arrays of these names."""
        passed_on = dict(arrays)
        inputs = {name: passed_on.pop(name) for name in names}
        if not self.pool:
            row_count = len(inputs[names[0]])
            return _with_garbled_rows(passed_on, run(inputs, np.arange(row_count)))

        rows = passed_on.pop("rows")
        fresh = passed_on.pop("fresh")
        voices = passed_on.pop("voices", None)
        resume = passed_on.pop("resume", None)
        keep = passed_on.pop("keep", None)

        slots = rows.tolist()
        self._check_slots(slots)
        passed_on.update(self._start_fresh_rows(slots, fresh, voices, resume))
        outputs = run(inputs, rows)

        if self.name == "codec":
            # The engine looks at every sample anyway, so it finds any that are not numbers.
            return passed_on | outputs

        outputs = _with_garbled_rows(passed_on, outputs)
        if keep is not None:
            self._keep_prefixes(slots, keep, outputs)
        return outputs

    def _check_slots(self, slots: list[int]) -> None:
        """A runtime turns slots into addresses, so a bad one must not reach it."""
        ascend = slots == sorted(set(slots))
        if not ascend or slots[0] < 0 or slots[-1] >= self.slots:
            raise ValueError(f"rows must ascend within 0 to {self.slots - 1}")

    def _decode(self, inputs: Arrays, slots: Slots) -> Arrays:
        """Decodes a chunk in one run, unless the runtime is not prepared for its shape."""
        codes = inputs["codes"]
        lookahead = self.bundle.lookahead_frames

        waves = []
        while codes.shape[1] > lookahead:
            frames = self.frames_at_once(len(slots), codes.shape[1] - lookahead)
            outputs = self.run("step", {"codes": codes[:, : frames + lookahead]}, slots)
            waves.append(outputs["audio"])
            codes = codes[:, frames:]

        if len(waves) == 1:
            return {"audio": waves[0]}
        return {"audio": np.hstack(waves)}

    def _start_fresh_rows(
        self,
        slots: list[int],
        fresh: NDArray[np.int64],
        voices: NDArray[np.int64] | None,
        resume: NDArray[np.int64] | None,
    ) -> Arrays:
        """Gives each fresh row its state. Returns the outputs that name the rows which got none."""
        faults: Arrays = {}
        for index in fresh.nonzero()[0]:
            voice_keys = None if voices is None else tuple(voices[index].tolist())
            prefix_key = 0 if resume is None else int(resume[index])

            fault = self._start_row(slots[index], voice_keys, prefix_key)
            if fault is not None:
                faulty_rows = faults.setdefault(fault.value, np.zeros(len(slots), np.int64))
                faulty_rows[index] = 1
        return faults

    def _start_row(
        self, slot: int, voice_keys: tuple[int, ...] | None, prefix_key: int
    ) -> _RowFault | None:
        if prefix_key:
            if prefix_key not in self._kept:
                self.restore(slot, None)
                return _RowFault.FORGOTTEN
            self.restore(slot, self._kept.use(prefix_key))
            return None

        if voice_keys is None:
            self.restore(slot, None)
            return None

        try:
            with self._start_lock:
                self._start_from_voices(slot, voice_keys)
        except VoiceRemovedError:
            return _RowFault.VOICELESS
        return None

    def _start_from_voices(self, slot: int, voice_keys: tuple[int, ...]) -> None:
        if voice_keys in self._kept:
            self.restore(slot, self._kept.use(voice_keys))
            return

        self.restore(slot, None)
        start = self._start_states.take(voice_keys)
        for name, values in start.arrays.items():
            self.write(slot, name, values)
        for call in start.prefill:
            self.run(call.operation, call.inputs, np.array([slot]))

        saved: Saved = None if start.is_zeros else self.save(slot)
        self._kept.add(voice_keys, saved)

    def _keep_prefixes(self, slots: list[int], keep: NDArray[np.int64], outputs: Arrays) -> None:
        """A row that had a fault has the wrong state, so it is not kept."""
        faults = [outputs[fault] for fault in _RowFault if fault in outputs]
        for index in keep.nonzero()[0]:
            prefix_key = int(keep[index])
            had_fault = any(faulty_rows[index] for faulty_rows in faults)
            if not had_fault and prefix_key not in self._kept:
                self._kept.add(prefix_key, self.save(slots[index]))

    @cached_property
    def _kept(self) -> KeptStates:
        """This is made on first use, because the subclass makes the pool after `__init__`."""
        values_per_row = sum(math.prod(state.shape[1:]) for state in self.pool.values())
        return KeptStates(KEPT_ROWS[self.name] * values_per_row)


def join_rows(parts: list[Arrays]) -> Arrays:
    """The outputs of several runs as those of one. Shorter passages are padded with zeros."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate(_padded([part[name] for part in parts])) for name in parts[0]}


def _padded(arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    shapes = {array.shape[1:] for array in arrays}
    if len(shapes) == 1:
        return arrays

    padded = []
    for array in arrays:
        padded.append(np.zeros((len(array), *max(shapes)), array.dtype))
        padded[-1][:, : array.shape[1]] = array
    return padded


def _with_garbled_rows(passed_on: Arrays, outputs: Arrays) -> Arrays:
    """Joins the two, and names in `garbled` the rows whose outputs are not numbers.

    Sampling turns NaN into codes like any others, and so into noise that nothing else would notice.
    """
    joined = passed_on | outputs
    for array in outputs.values():
        if array.dtype.kind != "f" or np.isfinite(array).all():
            continue
        values_by_row = array.reshape(len(array), -1)
        garbled = ~np.isfinite(values_by_row).all(axis=1)
        name = _RowFault.GARBLED.value
        joined[name] = joined.get(name, 0) | garbled.astype(np.int64)
    return joined
