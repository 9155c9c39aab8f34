"""A stage on torch tensors, in batch buckets, with a CUDA graph for each. It runs on a CPU too, with no graphs."""

import logging
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..bundle import NEXT, STATE, Bundle
from ..families.prompted import PIECE
from ..stages import Arrays
from . import graph
from .hardware import precision
from .pooled import PooledStage, Slots
from .rows import Rows, shapes

Tensors = dict[str, Tensor]
Execute = Callable[[], Tensors]
"""Enqueues a graph on the tensors that it was bound to. Returns its outputs, caches apart."""

_log = logging.getLogger(__name__)


class DeviceStage(PooledStage):
    """A subclass prepares what `bind` needs, then calls `start`. One thread at a time may call it."""

    def __init__(self, bundle: Bundle, name: str, slots: int, device: str) -> None:
        super().__init__(bundle, name, slots)
        self.device, self.stream = torch.device(device), None
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
            self.stream = torch.cuda.Stream()  # its own, so that the codec runs beside the next step
        self.precision = precision(name, torch.cuda.get_device_capability() if self.stream else None)
        self.frame_by_frame = name == "codec"
        self.specs = {op: graph.inputs(bundle.graph(name, op), bundle.frames_a_call) for op in bundle.stages[name]}
        self.shapes = {op: shapes(bundle, name, op, slots) for op in self.specs}
        self.inputs = {op: [n for n in specs if not n.startswith(STATE)] for op, specs in self.specs.items()}
        self.rows = Rows(slots)

    @abstractmethod
    def state_type(self, name: str) -> torch.dtype:
        """Of the input of this name, which holds floats."""

    @abstractmethod
    def bind(self, operation: str, shape: tuple[int, int], tensors: Tensors) -> Execute:
        """`tensors` are the graph's inputs by name, and keep their addresses."""

    def start(self, graphs: bool) -> None:
        """Makes the pool, and runs every bucket once, before any stream's state is there to be harmed."""
        if self.stream:
            torch.cuda.synchronize()  # the weights were copied on another stream
        with torch.cuda.stream(self.stream):
            self.pool = {
                name.removeprefix(STATE): torch.zeros(
                    self.slots, *shape, dtype=torch.int64 if whole else self.state_type(name), device=self.device
                )
                for name, (shape, whole) in self.specs["step"].items()
                if name.startswith(STATE)
            }
            self.launches = {(op, shape): _Launch(self, op, shape) for op in self.specs for shape in self.shapes[op]}
            if graphs and self.stream:
                for launch in self.launches.values():
                    launch.capture(self.stream)
        self.ready_voices()

    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        length = PIECE if "count" in inputs and inputs["count"].max() > 1 else self.bundle.frames_a_call
        size, moves = self.rows.place(slots.tolist(), [size for size, n in self.shapes[operation] if n == length])
        with torch.cuda.stream(self.stream):
            for high, low in moves:
                kept = [state.clone() for state in self._row(low)]
                torch._foreach_copy_(self._row(low), self._row(high))
                torch._foreach_copy_(self._row(high), kept)
            return self.launches[operation, (size, length)](inputs, np.array([self.rows.of[slot] for slot in slots]))

    def save(self, slot: int) -> list[Tensor]:
        with torch.cuda.stream(self.stream):
            return [state.clone() for state in self._row(self.rows.of[slot])]

    def restore(self, slot: int, saved: list[Tensor] | None) -> None:
        with torch.cuda.stream(self.stream):
            if saved is None:
                torch._foreach_zero_(self._row(self.rows.of[slot]))
            else:
                torch._foreach_copy_(self._row(self.rows.of[slot]), saved)

    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        with torch.cuda.stream(self.stream):
            self.pool[name][self.rows.of[slot], *map(slice, values.shape)].copy_(torch.from_numpy(values))

    def _row(self, row: int) -> list[Tensor]:
        return [state[row] for state in self.pool.values()]


class _Launch:
    """One operation at one batch size and length, from its inputs on the host to its outputs there.

    Idle rows run too, on stale inputs. Their small state is masked. In their caches only the entry at
    their next position changes, which their own next step overwrites before reading.
    """

    def __init__(self, stage: DeviceStage, operation: str, shape: tuple[int, int]) -> None:
        size, length = shape
        self.graph: torch.cuda.CUDAGraph | None = None
        self._stream, self._state = stage.stream, {name: rows[:size] for name, rows in stage.pool.items()}
        specs, pinned = graph.inputs(stage.bundle.graph(stage.name, operation), length), stage.stream is not None
        self._host = {"live": torch.zeros(size, dtype=torch.bool, pin_memory=pinned)}
        for name in stage.inputs[operation]:
            dtype = torch.int64 if specs[name].whole else torch.float32
            self._host[name] = torch.zeros(size, *specs[name].shape, dtype=dtype, pin_memory=pinned)
        self._inputs = {name: tensor.to(stage.device, copy=True) for name, tensor in self._host.items()}
        bound = self._inputs | {STATE + name: rows for name, rows in self._state.items()}
        self._execute = stage.bind(operation, shape, {name: bound[name] for name in specs})
        self._outputs = {
            name: torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=pinned)
            for name, tensor in self._execute().items()
            if not name.startswith(NEXT)
        }
        self._written, self._read = ({n: t.numpy() for n, t in side.items()} for side in (self._host, self._outputs))

    def capture(self, stream: torch.cuda.Stream) -> None:
        self._enqueue()
        stream.synchronize()
        captured = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(captured, stream=stream, capture_error_mode="thread_local"):
                self._enqueue()
            self.graph = captured
        except RuntimeError as error:
            _log.warning("going on with plain launches, because a CUDA graph could not be captured: %s", error)

    def __call__(self, inputs: Arrays, rows: Slots) -> Arrays:
        self._written["live"][:] = False
        self._written["live"][rows] = True
        for name, array in inputs.items():
            self._written[name][rows, : array.shape[1]] = array
        if self.graph:
            self.graph.replay()
        else:
            self._enqueue()
        if self._stream:
            self._stream.synchronize()
        return {name: array[rows] for name, array in self._read.items()}

    def _enqueue(self) -> None:
        for name, tensor in self._inputs.items():
            tensor.copy_(self._host[name], non_blocking=True)
        for name, tensor in self._execute().items():
            if name.startswith(NEXT):
                state = self._state[name.removeprefix(NEXT)]
                live = self._inputs["live"].view(-1, *[1] * (state.ndim - 1))
                torch.where(live, tensor.to(state.dtype), state, out=state)
            else:
                self._outputs[name].copy_(tensor, non_blocking=True)
