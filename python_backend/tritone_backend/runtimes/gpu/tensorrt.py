"""The TensorRT runtime: loads a stage's engines, compiling those that the cache lacks, and binds them."""

import math
from typing import Any

import torch

from tritone_backend.bundles.manifest import CACHE, STATE, Bundle, BundleError
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.graph import Spec
from tritone_backend.shapes import Shape

from .agreement import require_agreement
from .device import DeviceStage
from .launch import Execute
from .plans import bindings, logger, require
from .pool import Layout, Tensors
from .tensorrt_cache import stage_plans

_TYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BF16": torch.bfloat16,
    "INT64": torch.int64,
}


class TensorRtStage(DeviceStage):
    """Its launches never run at once. So they share one scratch memory, and one buffer for each output."""

    def __init__(
        self, bundle: Bundle, name: str, slots: int, device: str, *, graphs: bool = True
    ) -> None:
        super().__init__(bundle, name, slots, device)
        torch.cuda.empty_cache()  # TensorRT cannot use what torch holds in reserve
        self._runtime = require(bindings().Runtime(logger()), "start")
        self._outputs: Tensors = {}
        with stage_plans(
            bundle, name, slots, torch.cuda.get_device_name(), self.precision
        ) as plans:
            self._engines = {
                operation: self._load(plan) for operation, plan in plans.by_operation.items()
            }
            scratch_bytes = max(engine.device_memory_size_v2 for engine in self._engines.values())
            self._scratch = torch.empty(
                max(scratch_bytes, 1), dtype=torch.uint8, device=self.device
            )
            self.start(graphs)
            if plans.are_new:
                require_agreement(self)
                torch.cuda.empty_cache()  # of the float32 network

    def _load(self, plan: bytes) -> Any:
        return require(
            self._runtime.deserialize_cuda_engine(plan), f"load an engine of the {self.name} stage"
        )

    def input_specs(self, operation: str, length: int) -> dict[str, Spec]:
        specs = graph.inputs(self.bundle.graph(self.name, operation), length)
        return {name: spec for name, spec in specs.items() if not name.startswith(STATE)}

    def state_layouts(self) -> dict[str, Layout]:
        engine = self._engines["step"]
        return {
            name.removeprefix(STATE): Layout(spec.shape, _TYPES[engine.get_tensor_dtype(name).name])
            for name, spec in graph.inputs(self.bundle.graph(self.name), 1).items()
            if name.startswith(STATE)
        }

    def bind(self, operation: str, shape: Shape, tensors: Tensors) -> Execute:
        trt, engine = bindings(), self._engines[operation]
        stream = torch.cuda.current_stream().cuda_stream
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = require(engine.create_execution_context(strategy), "make a context")
        require(
            context.set_optimization_profile_async(self.shapes(operation).index(shape), stream),
            "choose a profile",
        )
        context.set_device_memory(self._scratch.data_ptr(), len(self._scratch))

        names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
        bound = {name: tensors[name] for name in names if name in tensors}
        for name, tensor in bound.items():
            require(context.set_input_shape(name, tuple(tensor.shape)), f"take the shape of {name}")
        outputs = {}
        for name in names:
            if name.startswith(CACHE):
                alias = engine.get_aliased_input_tensor(name)
                if alias != STATE + name.removeprefix(CACHE):
                    raise BundleError(
                        f"TensorRT {trt.__version__} would not update {name} in place"
                    )
                bound[name] = tensors[alias]
            elif name not in tensors:
                dtype = _TYPES[engine.get_tensor_dtype(name).name]
                bound[name] = outputs[name] = self._output(
                    name, tuple(context.get_tensor_shape(name)), dtype
                )
            require(context.set_tensor_address(name, bound[name].data_ptr()), f"bind {name}")

        def execute(_kept_alive: Tensors = bound) -> Tensors:
            # In a frame's launch, depth runs on the stream of temporal.
            require(
                context.execute_async_v3(torch.cuda.current_stream().cuda_stream),
                f"run {self.name}",
            )
            return outputs

        return execute

    def _output(self, name: str, sizes: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """It starts an allocation of torch's, which gives the 256-byte alignment that TensorRT needs."""
        size = math.prod(sizes)
        if name not in self._outputs or len(self._outputs[name]) < size:
            self._outputs[name] = torch.empty(size, dtype=dtype, device=self.device)
        return self._outputs[name][:size].view(sizes)
