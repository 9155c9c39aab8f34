"""What the TensorRT and torch runtimes share: a stage with a launch for each shape of call."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import STATE, Bundle
from tritone_backend.runtimes.graph import InputSpec
from tritone_backend.runtimes.pooled import PooledStage, Slots, join_rows
from tritone_backend.shapes import Shape, shapes
from tritone_backend.stages import Arrays

from .launch import Binding, Execute, GraphCounts, Launch, Queue, count_graphs, log_graphs
from .pool import Layout, Pool, Tensors
from .precision import stage_precision
from .rows import Rows


class DeviceStage(PooledStage):
    """A stage on torch tensors, with a launch prepared for each shape of call.

    It runs on a CPU too, with no CUDA graphs. A subclass prepares what its `bind` needs, and then
    calls `start`. Only one thread at a time may call it.
    """

    def __init__(
        self, bundle: Bundle, name: str, slots: int, device: str, precision: str | None = None
    ) -> None:
        super().__init__(bundle, name, slots)
        self.device = torch.device(device)
        # The codec goes first, because a listener is waiting for its result.
        self.queue = Queue(self.device, goes_first=name == "codec")
        capability = torch.cuda.get_device_capability() if self.queue.stream else None
        self.precision = precision or stage_precision(bundle, name, capability)
        self.rows = Rows(slots)

        # Each of these is filled by `start`, for each operation.
        self.inputs = {}
        self.bindings: dict[str, dict[Shape, Binding]] = {}
        self.launches: dict[str, dict[Shape, Launch]] = {}
        self._open_inputs: dict[str, str | None] = {}

    @abstractmethod
    def input_specs(self, operation: str, length: int) -> dict[str, InputSpec]:
        """The operation's inputs in a call of this length, without the state."""

    @abstractmethod
    def state_layouts(self) -> dict[str, Layout]:
        """The shape and the type of one row of each state."""

    @abstractmethod
    def bind(self, operation: str, shape: Shape, tensors: Tensors) -> Execute:
        """Returns a function that runs the operation on these tensors, which keep their addresses.

        They are the inputs and all of the state, by the graph's names.
        """

    def start(self, graphs: bool) -> None:
        """Makes the pool, and runs every shape once, while there is no stream's state to harm.

        `graphs` is whether to capture each launch as a CUDA graph.
        """
        self.graphs = graphs
        operations = self.bundle.stages[self.name]
        for operation in operations:
            self.inputs[operation] = list(self.input_specs(operation, 1))
            self._open_inputs[operation] = self._find_open_input(operation)

        if self.queue.stream:
            torch.cuda.synchronize()  # the weights were copied on another stream
        with self.queue.current():
            self.state = Pool(self.state_layouts(), self.slots, self.device)
            self.pool = self.state.tensors
            for operation in operations:
                self._prepare_launches(operation)

        self.ready_voices()
        self.queue.wait()
        log_graphs(self.name, self.graph_counts())

    def shapes(self, operation: str) -> list[Shape]:
        open_ended = self._open_inputs[operation] is not None
        return shapes(self.bundle, self.name, operation, self.slots, open_ended)

    def graph_counts(self) -> GraphCounts | None:
        return count_graphs(self.launches) if self.queue.is_gpu else None

    def frames_at_once(self, rows: int, frames: int) -> int:
        lookahead = self.bundle.lookahead_frames
        longest = max(
            shape.length
            for shape in self.launches["step"]
            if shape.rows >= rows and shape.length <= frames + lookahead
        )
        return longest - lookahead

    def run(self, operation: str, inputs: Arrays, slots: Slots) -> Arrays:
        return self.launch(self.launches[operation], operation, inputs, slots)

    def launch(
        self, launches: Mapping[Shape, Launch], operation: str, inputs: Arrays, slots: Slots
    ) -> Arrays:
        """Runs the shortest of `launches` that holds the inputs, at the cheapest batch size."""
        open_input = self._open_inputs[operation]
        length = inputs[open_input].shape[1] if open_input else 1
        most_rows = _most_rows(launches, length)
        if len(slots) > most_rows and not self.pool:
            return self._launch_in_parts(launches, operation, inputs, most_rows)

        shape, swaps = self.rows.choose(slots.tolist(), length, launches)

        with self.queue.current():
            for swap in swaps:
                self.state.swap(swap.high, swap.low)
            rows = np.array([self.rows.of[slot] for slot in slots])
            return launches[shape](inputs, rows)

    def _launch_in_parts(
        self, launches: Mapping[Shape, Launch], operation: str, inputs: Arrays, part_rows: int
    ) -> Arrays:
        """For more whole passages than one launch takes."""
        parts = []
        for first in range(0, len(inputs["count"]), part_rows):
            part = {name: array[first : first + part_rows] for name, array in inputs.items()}
            parts.append(self.launch(launches, operation, part, np.arange(len(part["count"]))))
        return join_rows(parts)

    def save(self, slot: int) -> Tensors:
        with self.queue.current():
            return self.state.save(self.rows.of[slot])

    def restore(self, slot: int, saved: Tensors | None) -> None:
        with self.queue.current():
            self.state.restore(self.rows.of[slot], saved)

    def write(self, slot: int, name: str, values: NDArray[Any]) -> None:
        row = self.rows.of[slot]
        low_corner = [slice(size) for size in values.shape]
        with self.queue.current():
            self.pool[name][row, *low_corner].copy_(torch.from_numpy(values))

    def _find_open_input(self, operation: str) -> str | None:
        """The name of an input whose second axis is the call's length, if there is one."""
        short = self.input_specs(operation, 1)
        long = self.input_specs(operation, 2)
        for name in short:
            if short[name] != long[name]:
                return name
        return None

    def _prepare_launches(self, operation: str) -> None:
        # The largest goes first, so that the others fit in the scratch memory that it leaves.
        largest_first = sorted(self.shapes(operation), key=lambda shape: -shape.rows * shape.length)
        bindings = {shape: self._new_binding(operation, shape) for shape in largest_first}
        self.bindings[operation] = bindings

        self.launches[operation] = {}
        for shape, binding in bindings.items():
            self.launches[operation][shape] = Launch(self.queue, shape.rows, [binding], self.graphs)

    def _new_binding(self, operation: str, shape: Shape) -> Binding:
        inputs = {}
        for name, spec in self.input_specs(operation, shape.length).items():
            dtype = torch.int64 if spec.is_integer else torch.float32
            # Ones, because idle rows run too, and they divide by their penalty and temperature.
            inputs[name] = torch.ones(shape.rows, *spec.shape, dtype=dtype, device=self.device)

        state = {STATE + name: tensor[: shape.rows] for name, tensor in self.pool.items()}
        execute = self.bind(operation, shape, inputs | state)
        is_prompt = self.name == "temporal" and shape.length > 1 and bool(self.pool)
        return Binding(shape, inputs, execute, self.state, is_prompt)


def _most_rows(prepared: Collection[Shape], length: int) -> int:
    """The largest batch at the shortest prepared length that holds this one."""
    padded_length = min(shape.length for shape in prepared if shape.length >= length)
    return max(shape.rows for shape in prepared if shape.length == padded_length)
