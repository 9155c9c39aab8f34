"""The CPU runtime. ONNX Runtime reads and writes buffers that are bound once, and the pool in place."""

import ctypes
import platform
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import CACHE, NEXT, STAGES, STATE, UNREAD, Bundle, is_kv_cache
from tritone_backend.runtimes.graph import load, merge_duplicates
from tritone_backend.runtimes.pooled import PooledStage, Slots
from tritone_backend.settings import cores
from tritone_backend.stages import Arrays, Int8Plan

from .attention import grow_depth_caches, read_only_what_is_filled
from .int8 import quantise_products

_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
_MAX_GAP = 4  # idle rows that it is cheaper to run through than to start another call after


def thread_count(stage: str, lanes: int) -> int:
    """Temporal and depth take turns, so they share cores. The codec runs beside them, on the others."""
    stepping = max(1, min(cores() // 4, 4))
    return max(1, min(cores() - stepping, 4) // lanes) if stage == "codec" else stepping


def spans(rows: list[int], max_gap: int) -> list[slice]:
    """Cuts ascending rows into runs of neighbours. The slices index `rows`."""
    cuts = [i for i in range(1, len(rows)) if rows[i] - rows[i - 1] > max_gap + 1]
    return [slice(start, stop) for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True)]


class OnnxStage(PooledStage):
    """Several threads may call it at once, each for one row."""

    def __init__(
        self, bundle: Bundle, name: str, slots: int, lanes: int = 1, int8: Int8Plan | None = None
    ) -> None:
        super().__init__(bundle, name, slots)
        self.pool = {}
        self._graphs = {
            operation: _Graph(
                bundle.graph(name, operation), thread_count(name, lanes), self.pool, slots, int8
            )
            for operation in bundle.stages[name]
        }
        self.inputs = {operation: graph.inputs for operation, graph in self._graphs.items()}
        if name in STAGES:
            self._graphs["step"].warm_up(bundle.frames_a_call)
        self.ready_voices()
        if (
            platform.libc_ver()[0] == "glibc"
        ):  # which would keep the copies of the weights that loading made
            ctypes.CDLL(None).malloc_trim(0)

    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        graph = self._graphs[operation]
        if "count" in inputs and inputs["count"].max() > 1:
            # A CPU gains nothing by batching prompts, and would compute their padding.
            parts = [
                graph.run(graph.unpadded(inputs, i), slots[i, None]) for i in range(len(slots))
            ]
        else:
            parts = [
                graph.run({name: array[span] for name, array in inputs.items()}, slots[span])
                for span in spans(slots.tolist(), _MAX_GAP if graph.caches else 0)
            ]
        return (
            parts[0]
            if len(parts) == 1
            else {n: np.concatenate([part[n] for part in parts]) for n in parts[0]}
        )

    def frames_at_once(self, rows: int, frames: int) -> int:
        """Mimi's graph in a bundle of format 1 takes one frame."""
        return frames if self._graphs["step"].open_ended else 1

    def save(self, slot: int) -> Arrays:
        filled = int(self.pool["position"][slot, 0])
        rows = {name: state[slot] for name, state in self.pool.items()}
        return {
            name: (row[:, :filled] if is_kv_cache(name) else row).copy()
            for name, row in rows.items()
        }

    def restore(self, slot: int, saved: Arrays | None) -> None:
        reads_stale = self._graphs["step"].reads_stale
        for name, state in self.pool.items():
            if is_kv_cache(name):
                needs_zeros = reads_stale  # what is saved fills only its start
            else:
                needs_zeros = saved is None
            if needs_zeros:
                state[slot] = 0
            if saved is not None:
                self.write(slot, name, saved[name])

    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        self.pool[name][slot, *map(slice, values.shape)] = values


class _Graph:
    def __init__(
        self, path: Path, threads: int, pool: Arrays, slots: int, int8: Int8Plan | None
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        # Threads that spin between calls would hold the cores that the next stage needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(path.parent)
        )
        model = load(path)
        merge_duplicates(model)
        grow_depth_caches(model)
        self.reads_stale = not read_only_what_is_filled(
            model
        )  # whether a cache must be cleared for a new stream
        tensors = quantise_products(model, path, *int8) if int8 else {}
        if values := [ort.OrtValue.ortvalue_from_numpy(tensor) for tensor in tensors.values()]:
            options.add_external_initializers(list(tensors), values)
        self.session = ort.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self.pool = pool
        self.specs = {spec.name: spec for spec in self.session.get_inputs()}
        self.inputs = [name for name in self.specs if not name.startswith(STATE)]
        self.open_ended = [
            name for name in self.inputs if isinstance(self.specs[name].shape[1], str)
        ]
        self.state = [name.removeprefix(STATE) for name in self.specs if name.startswith(STATE)]
        for name in self.state:
            spec = self.specs[STATE + name]
            pool.setdefault(name, np.zeros((slots, *spec.shape[1:]), _DTYPES[spec.type]))
        names = [spec.name for spec in self.session.get_outputs() if spec.name != UNREAD]
        self.caches = [name.removeprefix(CACHE) for name in names if name.startswith(CACHE)]
        self.outputs = [name for name in names if not name.startswith(CACHE)]
        self._binding = lru_cache(256)(lambda thread, shapes: _Binding(self, shapes))

    def unpadded(self, inputs: Arrays, row: int) -> Arrays:
        """One row of a batch of prompts, cut to its `count`."""
        count = inputs["count"][row, 0]
        own = {name: array[row, None] for name, array in inputs.items()}
        return own | {name: own[name][:, :count] for name in self.open_ended}

    def warm_up(self, length: int) -> None:
        """Runs once on ones, in a row that its first stream will reset."""
        shapes = {name: self.specs[name].shape[1:] for name in self.inputs}
        ones = {
            name: np.ones([1, *(d if isinstance(d, int) else length for d in s)])
            for name, s in shapes.items()
        }
        self.run(ones, np.arange(1))

    def run(self, inputs: Arrays, rows: Slots) -> Arrays:
        """Runs from the first of `rows` to the last, and keeps the results of `rows` alone.

        A row between them is frozen. All that changes for it is the cache entry at its next position,
        which its own next step overwrites before reading.
        """
        first, live = int(rows[0]), rows - rows[0]
        shapes = tuple((int(live[-1]) + 1, *inputs[name].shape[1:]) for name in self.inputs)
        binding = self._binding(threading.get_ident(), shapes)
        for name, array in inputs.items():
            binding.inputs[name][live] = array
        results = {}
        for name, buffer in binding.run(first).items():
            if name.startswith(NEXT):
                self.pool[name.removeprefix(NEXT)][rows] = buffer[live]
            else:
                results[name] = buffer[live]
        return results


class _Binding:
    """A graph's buffers for one set of input shapes."""

    def __init__(self, graph: _Graph, shapes: tuple[tuple[int, ...], ...]) -> None:
        self._graph, self._count, self._first = graph, shapes[0][0], -1
        self._io = graph.session.io_binding()
        self._outputs: Arrays = {}
        self.inputs: Arrays = {}
        for name, shape in zip(graph.inputs, shapes, strict=True):
            self.inputs[name] = np.ones(
                shape, _DTYPES[graph.specs[name].type]
            )  # a frozen row's count too
            _bind(self._io.bind_input, name, self.inputs[name])
        for name in graph.outputs:
            self._io.bind_output(name)

    def run(self, first: int) -> Arrays:
        graph, io = self._graph, self._io
        if first != self._first:
            self._first, rows = first, slice(first, first + self._count)
            for name in graph.state:
                _bind(io.bind_input, STATE + name, graph.pool[name][rows])
            for name in graph.caches:
                _bind(io.bind_output, CACHE + name, graph.pool[name][rows])
        graph.session.run_with_iobinding(io)
        if not self._outputs:  # the first run tells their shapes
            values = zip(graph.outputs, io.get_outputs(), strict=False)
            self._outputs = {name: value.numpy().copy() for name, value in values}
            for name, buffer in self._outputs.items():
                _bind(io.bind_output, name, buffer)
        return self._outputs


def _bind(bind: Any, name: str, array: NDArray[Any]) -> None:
    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
