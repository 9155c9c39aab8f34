"""A stage on torch tensors, with a launch for each shape of call. It runs on a CPU too, with no CUDA graphs."""

import logging
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import STATE, Bundle
from tritone_backend.logs import log
from tritone_backend.runtimes import hardware
from tritone_backend.runtimes.graph import Spec
from tritone_backend.runtimes.pooled import PooledStage, Slots
from tritone_backend.shapes import Shape, shapes
from tritone_backend.stages import Arrays

from .launch import Binding, Execute, Launch, Queue
from .pool import Layout, Pool, Tensors
from .rows import Rows

Launches = Mapping[Shape, Launch]


class DeviceStage(PooledStage):
    """A subclass prepares what `bind` needs, then calls `start`. One thread at a time may call it."""

    def __init__(
        self, bundle: Bundle, name: str, slots: int, device: str, precision: str | None = None
    ) -> None:
        super().__init__(bundle, name, slots)
        self.device = torch.device(device)
        self.queue = Queue(
            self.device, goes_first=name == "codec"
        )  # a listener is waiting for its result
        capability = torch.cuda.get_device_capability() if self.queue.stream else None
        self.precision = precision or hardware.precision(name, capability)
        self.rows = Rows(slots)

    @abstractmethod
    def input_specs(self, operation: str, length: int) -> dict[str, Spec]:
        """Its inputs, without the state, in a call of this length."""

    @abstractmethod
    def state_layouts(self) -> dict[str, Layout]: ...

    @abstractmethod
    def bind(self, operation: str, shape: Shape, tensors: Tensors) -> Execute:
        """`tensors` are the inputs and all of the state, by the graph's names. They keep their addresses."""

    def start(self, graphs: bool) -> None:
        """Makes the pool, and runs every shape once, before any stream's state is there to be harmed."""
        operations = self.bundle.stages[self.name]
        self.inputs = {operation: list(self.input_specs(operation, 1)) for operation in operations}
        self._open_inputs = {operation: self._open_input(operation) for operation in operations}
        self.graphs = graphs
        self.bindings: dict[str, dict[Shape, Binding]] = {}
        self.launches: dict[str, dict[Shape, Launch]] = {}
        if self.queue.stream:
            torch.cuda.synchronize()  # the weights were copied on another stream
        with self.queue.current():
            self.state = Pool(self.state_layouts(), self.slots, self.device)
            self.pool = self.state.tensors
            for operation in operations:
                # The largest goes first, so that the others fit in the scratch memory that it leaves.
                ordered = sorted(
                    self.shapes(operation), key=lambda shape: -shape.rows * shape.length
                )
                bindings = self.bindings[operation] = {
                    shape: self._binding(operation, shape) for shape in ordered
                }
                self.launches[operation] = {
                    shape: Launch(self.queue, shape.rows, [binding], graphs)
                    for shape, binding in bindings.items()
                }
        self.ready_voices()
        self.queue.wait()
        _log_graphs(self.name, self.graph_counts())

    def shapes(self, operation: str) -> list[Shape]:
        return shapes(
            self.bundle, self.name, operation, self.slots, self._open_input(operation) is not None
        )

    def graph_counts(self) -> tuple[int, int] | None:
        return _graph_counts(self.launches) if self.queue.is_gpu else None

    def frames_at_once(self, rows: int, frames: int) -> int:
        ahead = self.bundle.lookahead_frames
        fitting = (
            shape
            for shape in self.launches["step"]
            if shape.rows >= rows and shape.length <= frames + ahead
        )
        return max(shape.length for shape in fitting) - ahead

    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        return self.launch(self.launches[operation], operation, inputs, slots)

    def launch(self, launches: Launches, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        """Runs the shortest of `launches` that holds the inputs, at the cheapest batch."""
        open_input = self._open_inputs[operation]
        length = inputs[open_input].shape[1] if open_input else 1
        shape, moves = self.rows.choose(slots.tolist(), length, launches)
        with self.queue.current():
            for high, low in moves:
                self.state.swap(high, low)
            return launches[shape](inputs, np.array([self.rows.of[slot] for slot in slots]))

    def save(self, slot: int) -> Tensors:
        with self.queue.current():
            return self.state.save(self.rows.of[slot])

    def restore(self, slot: int, saved: Tensors | None) -> None:
        with self.queue.current():
            self.state.restore(self.rows.of[slot], saved)

    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        with self.queue.current():
            self.pool[name][self.rows.of[slot], *map(slice, values.shape)].copy_(
                torch.from_numpy(values)
            )

    def _open_input(self, operation: str) -> str | None:
        """An input whose second axis is the call's length."""
        short, long = self.input_specs(operation, 1), self.input_specs(operation, 2)
        return next((name for name in short if short[name] != long[name]), None)

    def _binding(self, operation: str, shape: Shape) -> Binding:
        inputs = {}
        for name, spec in self.input_specs(operation, shape.length).items():
            dtype = torch.int64 if spec.whole else torch.float32
            # Ones, because idle rows run too, and a penalty or a temperature of 0 would divide by it.
            inputs[name] = torch.ones(shape.rows, *spec.shape, dtype=dtype, device=self.device)
        state = {STATE + name: tensor[: shape.rows] for name, tensor in self.pool.items()}
        is_prompt = self.name == "temporal" and shape.length > 1
        return Binding(
            shape, inputs, self.bind(operation, shape, inputs | state), self.state, is_prompt
        )


class Frame:
    """Temporal and depth as one launch, for stages in one process. It takes the place of calling them in turn."""

    def __init__(self, temporal: DeviceStage, depth: DeviceStage) -> None:
        self._temporal = temporal
        self.launches: dict[str, dict[Shape, Launch]] = {}
        with temporal.queue.current():
            for operation, depths in depth.bindings.items():
                self.launches[operation] = {
                    shape: Launch(
                        temporal.queue,
                        shape.rows,
                        [binding, depths[Shape(shape.rows, 1)]],
                        temporal.graphs,
                    )
                    for shape, binding in temporal.bindings["step"].items()
                }
        temporal.queue.wait()
        self.inputs = {
            operation: launches[Shape(1, 1)].input_names
            for operation, launches in self.launches.items()
        }
        _log_graphs("frame", self.graph_counts())

    def __call__(self, operation: str, arrays: Arrays) -> Arrays:
        return self._temporal.advance(arrays, self.inputs[operation], partial(self.run, operation))

    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        return self._temporal.launch(self.launches[operation], "step", inputs, slots)

    def graph_counts(self) -> tuple[int, int] | None:
        return _graph_counts(self.launches) if self._temporal.queue.is_gpu else None


def _log_graphs(stage: str, counts: tuple[int, int] | None) -> None:
    if counts:
        captured, launches = counts
        log(
            f"graphs: {captured} of {launches}",
            logging.INFO if captured == launches else logging.WARNING,
            stage=stage,
        )


def _graph_counts(launches: Mapping[str, Launches]) -> tuple[int, int]:
    graphs = [launch.graph for by_shape in launches.values() for launch in by_shape.values()]
    return sum(graph is not None for graph in graphs), len(graphs)
