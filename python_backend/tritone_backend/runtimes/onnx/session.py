"""Runs one graph in ONNX Runtime, on buffers that are bound once and on the pool in place."""

import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import CACHE, NEXT, STATE
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.pooled import Slots
from tritone_backend.runtimes.rewriting import merge_duplicates
from tritone_backend.stages import Arrays, Int8Plan

from .attention import grow_depth_caches, read_only_filled_positions
from .int8 import quantise_products

_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
_MAX_BINDINGS = 256

InputShapes = tuple[tuple[int, ...], ...]  # in the order of `Session.input_names`


class Session:
    """One operation's graph, rewritten for the CPU and loaded into ONNX Runtime.

    A stage's sessions share its `pool`. Each adds the state that its graph takes, if the pool does
    not have it yet.
    """

    def __init__(
        self,
        path: Path,
        threads: int,
        pool: Arrays,
        slots: int,
        int8: Int8Plan | None,
        unread_output: str,
        is_heavy: bool = False,
    ) -> None:
        """`is_heavy` says that a call's tensors are large, so their memory matters most."""
        model = graph.load(path)
        merge_duplicates(model)
        grow_depth_caches(model)
        # A graph that reads past a row's position needs that row's caches cleared for a new stream.
        self.reads_whole_caches = not read_only_filled_positions(model)
        int8_weights = quantise_products(model, path, int8) if int8 else {}
        self.runtime = _load_session(model, path.parent, threads, int8_weights, is_heavy)

        self.specs = {spec.name: spec for spec in self.runtime.get_inputs()}
        self.input_names = [name for name in self.specs if not name.startswith(STATE)]
        self.state_names = _names_after(STATE, list(self.specs))
        # ONNX Runtime gives an open axis a name in place of a size.
        self.open_ended_inputs = [
            name for name in self.input_names if isinstance(self.specs[name].shape[1], str)
        ]

        outputs = [spec.name for spec in self.runtime.get_outputs() if spec.name != unread_output]
        self.cache_names = _names_after(CACHE, outputs)
        self.output_names = [name for name in outputs if not name.startswith(CACHE)]

        self.pool = pool
        for name in self.state_names:
            spec = self.specs[STATE + name]
            pool.setdefault(name, np.zeros((slots, *spec.shape[1:]), _DTYPES[spec.type]))

        # Nearly every passage has a length of its own, so buffers for it would not be used again.
        self._reads_whole_passages = bool(self.open_ended_inputs) and not self.state_names
        self._binding_for = lru_cache(_MAX_BINDINGS)(self._new_binding)

    def warm_up(self, length: int) -> None:
        """Runs once on ones, in row 0. The first stream that is given that row resets it."""
        ones = {}
        for name in self.input_names:
            declared = self.specs[name].shape[1:]
            row_shape = [size if isinstance(size, int) else length for size in declared]
            ones[name] = np.ones([1, *row_shape])
        self.run(ones, np.arange(1))

    def run(self, inputs: Arrays, rows: Slots) -> Arrays:
        """Runs every row from the first of `rows` to the last, and keeps the results of `rows`.

        A row between them is idle. All that changes for it is the cache entry at its next position,
        which its own next step overwrites before reading.
        """
        if self._reads_whole_passages:
            values = self.runtime.run(self.output_names, self._typed(inputs))
            return dict(zip(self.output_names, values, strict=True))

        first_row = int(rows[0])
        live = rows - rows[0]
        batch = int(live[-1]) + 1
        shapes = tuple((batch, *inputs[name].shape[1:]) for name in self.input_names)

        binding = self._binding_for(threading.get_ident(), shapes)
        for name, array in inputs.items():
            binding.inputs[name][live] = array

        results = {}
        for name, buffer in binding.run(first_row).items():
            if name.startswith(NEXT):
                self.pool[name.removeprefix(NEXT)][rows] = buffer[live]
            else:
                results[name] = buffer[live]
        return results

    def _typed(self, inputs: Arrays) -> Arrays:
        return {name: np.asarray(inputs[name], _DTYPES[self.specs[name].type]) for name in inputs}

    def _new_binding(self, _thread: int, shapes: InputShapes) -> "_Binding":
        """The thread is part of the cache's key, so that no two threads share buffers."""
        return _Binding(self, shapes)


class _Binding:
    """A session's input and output buffers for one set of input shapes."""

    def __init__(self, session: Session, shapes: InputShapes) -> None:
        self._session = session
        self._batch = shapes[0][0]
        self._bound_first_row: int | None = None
        self._io = session.runtime.io_binding()

        self.inputs: Arrays = {}
        for name, shape in zip(session.input_names, shapes, strict=True):
            # Ones, because idle rows run too, and their `count` must be valid.
            self.inputs[name] = np.ones(shape, _DTYPES[session.specs[name].type])
            _bind(self._io.bind_input, name, self.inputs[name])

        # The outputs' shapes are not known yet, so ONNX Runtime allocates them for the first run.
        self._outputs: Arrays = {}
        for name in session.output_names:
            self._io.bind_output(name)

    def run(self, first_row: int) -> Arrays:
        """Runs the batch that starts at this row of the pool. A later run overwrites its result."""
        if first_row != self._bound_first_row:
            self._bind_state(first_row)
        self._session.runtime.run_with_iobinding(self._io)
        if not self._outputs:
            self._bind_outputs()
        return self._outputs

    def _bind_state(self, first_row: int) -> None:
        self._bound_first_row = first_row
        rows = slice(first_row, first_row + self._batch)
        pool = self._session.pool
        for name in self._session.state_names:
            _bind(self._io.bind_input, STATE + name, pool[name][rows])
        for name in self._session.cache_names:
            _bind(self._io.bind_output, CACHE + name, pool[name][rows])

    def _bind_outputs(self) -> None:
        """Copies the first run's outputs to buffers of our own, which later runs write to."""
        # The caches were bound last, so they are the values that `zip` leaves over.
        values = zip(self._session.output_names, self._io.get_outputs(), strict=False)
        self._outputs = {name: value.numpy().copy() for name, value in values}
        for name, buffer in self._outputs.items():
            _bind(self._io.bind_output, name, buffer)


def _load_session(
    model: onnx.ModelProto, weights_folder: Path, threads: int, int8_weights: Arrays, is_heavy: bool
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between calls would hold the cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(weights_folder)
    )

    # Our int8 products are final. ONNX Runtime would put more roundings around their inputs.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if is_heavy:
        # These keep few large tensors alive at once, and no block of memory for each shape of call.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False

    # These values must live until the session has been made.
    values = [ort.OrtValue.ortvalue_from_numpy(weight) for weight in int8_weights.values()]
    if values:
        options.add_external_initializers(list(int8_weights), values)

    serialised = model.SerializeToString()
    return ort.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])


def _names_after(prefix: str, names: list[str]) -> list[str]:
    """The names that have this prefix, without it."""
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _bind(bind: Callable[..., None], name: str, array: NDArray[Any]) -> None:
    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
