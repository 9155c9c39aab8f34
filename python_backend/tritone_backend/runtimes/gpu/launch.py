"""A launch is one trip to the device: inputs in, one stage or several, and outputs out.

On a GPU the whole trip is one CUDA graph.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from tritone_backend.bundles.manifest import NEXT
from tritone_backend.logs import log
from tritone_backend.runtimes.pooled import Slots
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays

from .pool import Pool, Tensors

_LIVE = "live"  # a launch's own input: for each row, whether it is in the call

Execute = Callable[[], Tensors]
"""Enqueues a network on the tensors that it was bound to.

It returns the network's outputs, without those that are written in place.
"""


class Queue:
    """Where a stage's work is enqueued.

    On a GPU it is a CUDA stream of the stage's own, so that the codec runs beside the next step.
    """

    def __init__(self, device: torch.device, goes_first: bool) -> None:
        self.device = device
        self.stream: torch.cuda.Stream | None = None
        if device.type == "cuda":
            torch.cuda.set_device(device)
            self.stream = torch.cuda.Stream(priority=-1 if goes_first else 0)
            # A queue's graphs never run at once, so they share their scratch memory.
            self._scratch = torch.cuda.graph_pool_handle()

    @property
    def is_gpu(self) -> bool:
        return self.stream is not None

    @contextmanager
    def current(self) -> Iterator[None]:
        """Within this, torch enqueues its work here."""
        if self.stream:
            with torch.cuda.stream(self.stream):
                yield
        else:
            yield

    def wait(self) -> None:
        if self.stream:
            self.stream.synchronize()

    def capture(self, enqueue: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        """The CUDA graph of what `enqueue` does. None on a CPU, or if the capture fails."""
        if not self.stream:
            return None
        enqueue()  # libraries allocate and choose kernels on a first call, which a capture forbids
        self.wait()

        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(
                graph, self._scratch, self.stream, capture_error_mode="thread_local"
            ):
                enqueue()
        except RuntimeError as error:
            log("a CUDA graph could not be captured", logging.WARNING, message=str(error)[:1000])
            # The allocator may still count the old scratch memory as being recorded.
            self._scratch = torch.cuda.graph_pool_handle()
            return None
        return graph


class Binding:
    """One operation at one shape, on tensors of the device that keep their addresses.

    Idle rows run too, on stale inputs. Their small state is masked. In a step, all that changes in
    their caches is the entry at their next position, which their own next step overwrites before
    reading.
    """

    def __init__(
        self, shape: Shape, inputs: Tensors, execute: Execute, pool: Pool, is_prompt: bool
    ) -> None:
        self.inputs = inputs
        self._shape = shape
        self._execute = execute
        self._pool = pool
        self._is_prompt = is_prompt

    def enqueue(self, live: torch.Tensor) -> Tensors:
        """Advances the rows where `live` is true, and returns the outputs that are not state."""
        if self._is_prompt:
            with self._pool.sparing_idle_rows(live, self._shape.length):
                results = self._execute()
        else:
            results = self._execute()

        outputs = {}
        for name, result in results.items():
            if name.startswith(NEXT):
                self._update_state(name.removeprefix(NEXT), result, live)
            else:
                outputs[name] = result
        return outputs

    def _update_state(self, name: str, new_values: torch.Tensor, live: torch.Tensor) -> None:
        state = self._pool.tensors[name][: self._shape.rows]
        other_axes = (1,) * (state.ndim - 1)
        torch.where(live.view(-1, *other_axes), new_values.to(state.dtype), state, out=state)


class Launch:
    """Bindings that run one after another, with one wait for the device at the end.

    A binding takes an input from an earlier one that has an output of that name. Its other inputs
    come from the host.
    """

    def __init__(self, queue: Queue, rows: int, bindings: Sequence[Binding], graphs: bool) -> None:
        self._queue = queue
        self._bindings = bindings
        self._live = torch.zeros(rows, dtype=torch.bool, device=queue.device)

        # A first run, with every row idle, shows what passes from one binding to the next.
        self._device_inputs = {_LIVE: self._live}
        results: Tensors = {}
        for binding in bindings:
            for name, tensor in binding.inputs.items():
                if name not in results:
                    self._device_inputs[name] = tensor
            results |= self._enqueue_one(binding, results)

        self._host_inputs = self._host_buffers(self._device_inputs)
        for tensor in self._host_inputs.values():
            tensor.fill_(1)
        self._host_inputs[_LIVE].fill_(False)
        self._host_outputs = self._host_buffers(results)

        # These are the same memory as the host's buffers, seen through numpy.
        self._input_arrays = {name: tensor.numpy() for name, tensor in self._host_inputs.items()}
        self._output_arrays = {name: tensor.numpy() for name, tensor in self._host_outputs.items()}

        self.graph = queue.capture(self._enqueue) if graphs else None

    @property
    def input_names(self) -> list[str]:
        return [name for name in self._input_arrays if name != _LIVE]

    def __call__(self, inputs: Arrays, rows: Slots) -> Arrays:
        self._write_inputs(inputs, rows)
        if self.graph:
            self.graph.replay()
        else:
            self._enqueue()
        self._queue.wait()
        return {name: array[rows] for name, array in self._output_arrays.items()}

    def _write_inputs(self, inputs: Arrays, rows: Slots) -> None:
        live = self._input_arrays[_LIVE]
        live[:] = False
        live[rows] = True

        for name, array in inputs.items():
            buffer = self._input_arrays[name]
            length = array.shape[1]
            buffer[rows, :length] = array
            if length < buffer.shape[1]:
                # Padding is computed too, so it must not hold another stream's NaN.
                buffer[rows, length:] = 0

    def _host_buffers(self, tensors: Tensors) -> Tensors:
        """Beside a GPU they are pinned, which lets copies to and from them be enqueued."""
        pinned = self._queue.stream is not None
        return {
            name: torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=pinned)
            for name, tensor in tensors.items()
        }

    def _enqueue(self) -> None:
        for name, tensor in self._device_inputs.items():
            tensor.copy_(self._host_inputs[name], non_blocking=True)

        results: Tensors = {}
        for binding in self._bindings:
            results |= self._enqueue_one(binding, results)

        for name, tensor in self._host_outputs.items():
            tensor.copy_(results[name], non_blocking=True)

    def _enqueue_one(self, binding: Binding, earlier_results: Tensors) -> Tensors:
        for name in binding.inputs.keys() & earlier_results.keys():
            binding.inputs[name].copy_(earlier_results[name])
        return binding.enqueue(self._live)


class GraphCounts(NamedTuple):
    """How many of a stage's launches were captured as CUDA graphs, and how many it has."""

    captured: int
    launches: int


def count_graphs(by_operation: Mapping[str, Mapping[Shape, Launch]]) -> GraphCounts:
    launches: list[Launch] = []
    for by_shape in by_operation.values():
        launches += by_shape.values()
    captured = sum(launch.graph is not None for launch in launches)
    return GraphCounts(captured, len(launches))


def log_graphs(stage: str, counts: GraphCounts | None) -> None:
    if counts is None:
        return
    level = logging.INFO if counts.captured == counts.launches else logging.WARNING
    log(f"graphs: {counts.captured} of {counts.launches}", level, stage=stage)
