"""The TensorRT runtime: it loads a stage's engines, and binds them to torch's tensors."""

import math
from typing import Any

import torch

from tritone_backend.bundles.manifest import CACHE, STATE, Bundle, BundleError
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.graph import InputSpec
from tritone_backend.shapes import Shape

from .agreement import require_agreement
from .device import DeviceStage
from .launch import Execute
from .plans import bindings, logger, require
from .pool import Layout, Tensors
from .tensorrt_cache import stage_plans

_TORCH_TYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BF16": torch.bfloat16,
    "INT64": torch.int64,
}


class TensorRtStage(DeviceStage):
    """A stage that runs as TensorRT engines. It compiles those that the cache lacks.

    Its launches never run at once. So they share one scratch memory, and one buffer for each
    output.
    """

    def __init__(
        self, bundle: Bundle, name: str, slots: int, device: str, *, graphs: bool = True
    ) -> None:
        super().__init__(bundle, name, slots, device)
        torch.cuda.empty_cache()  # TensorRT cannot use what torch holds in reserve
        self._runtime = require(bindings().Runtime(logger()), "start")
        self._output_buffers: Tensors = {}

        gpu = torch.cuda.get_device_name()
        with stage_plans(bundle, name, slots, gpu, self.precision) as plans:
            self._engines = {
                operation: self._load_engine(plan) for operation, plan in plans.by_operation.items()
            }
            self._scratch = self._allocate_scratch()
            self.start(graphs)
            if plans.are_new:
                require_agreement(self)
                torch.cuda.empty_cache()  # this frees the float32 network that it was compared with

    def input_specs(self, operation: str, length: int) -> dict[str, InputSpec]:
        return graph.call_inputs(self.bundle.graph(self.name, operation), length)

    def state_layouts(self) -> dict[str, Layout]:
        engine = self._engines["step"]
        layouts = {}
        for name, spec in graph.state_inputs(self.bundle.graph(self.name)).items():
            layouts[name.removeprefix(STATE)] = Layout(spec.shape, _torch_type(engine, name))
        return layouts

    def bind(self, operation: str, shape: Shape, tensors: Tensors) -> Execute:
        engine = self._engines[operation]
        context = self._new_context(engine, profile_index=self.shapes(operation).index(shape))
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]

        # The context knows its outputs' shapes only once it has all of its inputs' shapes.
        bound = {name: tensors[name] for name in names if name in tensors}
        for name, tensor in bound.items():
            require(context.set_input_shape(name, tuple(tensor.shape)), f"take the shape of {name}")

        outputs = {}
        for name in names:
            if name.startswith(CACHE):
                bound[name] = tensors[_state_written_in_place(engine, name)]
            elif name not in tensors:
                sizes = tuple(context.get_tensor_shape(name))
                outputs[name] = self._output_buffer(name, sizes, _torch_type(engine, name))
                bound[name] = outputs[name]
            require(context.set_tensor_address(name, bound[name].data_ptr()), f"bind {name}")

        # The context has only the tensors' addresses, so the default argument keeps them alive.
        def execute(_kept_alive: Tensors = bound) -> Tensors:
            # The stream is read each time, because in a frame's launch depth runs on temporal's.
            stream = torch.cuda.current_stream().cuda_stream
            require(context.execute_async_v3(stream), f"run {self.name}")
            return outputs

        return execute

    def _load_engine(self, plan: bytes) -> Any:
        engine = self._runtime.deserialize_cuda_engine(plan)
        return require(engine, f"load an engine of the {self.name} stage")

    def _allocate_scratch(self) -> torch.Tensor:
        needed_bytes = max(engine.device_memory_size_v2 for engine in self._engines.values())
        return torch.empty(max(needed_bytes, 1), dtype=torch.uint8, device=self.device)

    def _new_context(self, engine: Any, profile_index: int) -> Any:
        trt = bindings()
        stream = torch.cuda.current_stream().cuda_stream
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED

        context = require(engine.create_execution_context(strategy), "make a context")
        require(context.set_optimization_profile_async(profile_index, stream), "choose a profile")
        context.set_device_memory(self._scratch.data_ptr(), len(self._scratch))
        return context

    def _output_buffer(self, name: str, sizes: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """The start of one of torch's allocations, so it has the alignment that TensorRT needs."""
        size = math.prod(sizes)
        buffer = self._output_buffers.get(name)
        if buffer is None or len(buffer) < size:
            buffer = torch.empty(size, dtype=dtype, device=self.device)
            self._output_buffers[name] = buffer
        return buffer[:size].view(sizes)


def _torch_type(engine: Any, name: str) -> torch.dtype:
    return _TORCH_TYPES[engine.get_tensor_dtype(name).name]


def _state_written_in_place(engine: Any, cache_output: str) -> str:
    """The name of the input whose memory this output shares. Raises if the engine would copy it."""
    state = STATE + cache_output.removeprefix(CACHE)
    if engine.get_aliased_input_tensor(cache_output) != state:
        version = bindings().__version__
        raise BundleError(f"TensorRT {version} would not update {cache_output} in place")
    return state
