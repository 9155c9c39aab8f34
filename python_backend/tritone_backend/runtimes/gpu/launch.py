"""One trip to the device: inputs in, one stage or several, outputs out. On a GPU the whole is one CUDA graph."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from tritone_backend.bundles.manifest import NEXT
from tritone_backend.logs import log
from tritone_backend.runtimes.pooled import Slots
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays

from .pool import Pool, Tensors

Execute = Callable[[], Tensors]
"""Enqueues a network on the tensors that it was bound to. Returns its outputs, without those written in place."""


class Queue:
    """Where a stage's work is enqueued. On a GPU it is a stream of its own, so the codec runs beside the next step."""

    def __init__(self, device: torch.device, goes_first: bool) -> None:
        self.device = device
        self.stream: torch.cuda.Stream | None = None
        if device.type == "cuda":
            torch.cuda.set_device(device)
            self.stream = torch.cuda.Stream(priority=-1 if goes_first else 0)
            self._scratch = (
                torch.cuda.graph_pool_handle()
            )  # its graphs never run at once, so they share this

    @property
    def is_gpu(self) -> bool:
        return self.stream is not None

    @contextmanager
    def current(self) -> Iterator[None]:
        with torch.cuda.stream(self.stream) if self.stream else nullcontext():
            yield

    def wait(self) -> None:
        if self.stream:
            self.stream.synchronize()

    def capture(self, enqueue: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        """None on a CPU, or if it fails."""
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
            self._scratch = (
                torch.cuda.graph_pool_handle()
            )  # the allocator may still count the old one as recording
            return None
        return graph


class Binding:
    """One operation at one shape, on tensors of the device that keep their addresses.

    Idle rows run too, on stale inputs. Their small state is masked. In a step, all that changes in their
    caches is the entry at their next position, which their own next step overwrites before reading.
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
        """Advances the rows that `live` marks, and returns the outputs that are not state."""
        pool, outputs = self._pool, {}
        with pool.sparing_idle_rows(live, self._shape.length) if self._is_prompt else nullcontext():
            results = self._execute()
        for name, result in results.items():
            if name.startswith(NEXT):
                state = pool.tensors[name.removeprefix(NEXT)][: self._shape.rows]
                torch.where(
                    live.view(-1, *[1] * (state.ndim - 1)), result.to(state.dtype), state, out=state
                )
            else:
                outputs[name] = result
        return outputs


class Launch:
    """Bindings in a row, with one wait at the end. One takes an input from an earlier one where that has the name."""

    def __init__(self, queue: Queue, rows: int, bindings: Sequence[Binding], graphs: bool) -> None:
        self._queue = queue
        self._bindings = bindings
        self._live = torch.zeros(rows, dtype=torch.bool, device=queue.device)

        # A first run, with every row idle, shows what passes from one binding to the next.
        self._device_inputs = {"live": self._live}
        results: Tensors = {}
        for binding in bindings:
            self._device_inputs |= {
                name: tensor for name, tensor in binding.inputs.items() if name not in results
            }
            results |= self._enqueue_one(binding, results)

        self._host_inputs = {
            name: self._on_host(tensor).fill_(1) for name, tensor in self._device_inputs.items()
        }
        self._host_inputs["live"].fill_(False)
        self._host_outputs = {name: self._on_host(tensor) for name, tensor in results.items()}
        self._written = {name: tensor.numpy() for name, tensor in self._host_inputs.items()}
        self._read = {name: tensor.numpy() for name, tensor in self._host_outputs.items()}
        self.graph = queue.capture(self._enqueue) if graphs else None

    @property
    def input_names(self) -> list[str]:
        return [name for name in self._written if name != "live"]

    def __call__(self, inputs: Arrays, rows: Slots) -> Arrays:
        self._written["live"][:] = False
        self._written["live"][rows] = True
        for name, array in inputs.items():
            written, length = self._written[name], array.shape[1]
            written[rows, :length] = array
            if length < written.shape[1]:
                written[rows, length:] = (
                    0  # padding is computed too, so it must not be another stream's NaN
                )
        if self.graph:
            self.graph.replay()
        else:
            self._enqueue()
        self._queue.wait()
        return {name: array[rows] for name, array in self._read.items()}

    def _on_host(self, like: torch.Tensor) -> torch.Tensor:
        return torch.empty(like.shape, dtype=like.dtype, pin_memory=self._queue.stream is not None)

    def _enqueue(self) -> None:
        for name, tensor in self._device_inputs.items():
            tensor.copy_(self._host_inputs[name], non_blocking=True)
        results: Tensors = {}
        for binding in self._bindings:
            results |= self._enqueue_one(binding, results)
        for name, tensor in self._host_outputs.items():
            tensor.copy_(results[name], non_blocking=True)

    def _enqueue_one(self, binding: Binding, earlier: Tensors) -> Tensors:
        for name in binding.inputs.keys() & earlier.keys():
            binding.inputs[name].copy_(earlier[name])
        return binding.enqueue(self._live)
