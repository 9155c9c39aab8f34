"""The TensorRT runtime: loads a stage's engines, compiling those that the cache lacks, and binds them."""

from pathlib import Path
from typing import Any

import torch

from ..bundle import CACHE, STATE, Bundle, BundleError, digest
from ..cache import cached_bytes, entry
from ..delivery import engines
from . import graph, plans
from .device import DeviceStage, Execute, Tensors
from .plans import bindings, logger, require

_TYPES = {"FLOAT": torch.float32, "HALF": torch.float16, "BF16": torch.bfloat16, "INT64": torch.int64}


def engine_entry(bundle: Bundle, path: Path, gpu: str, *shape: Any) -> Path:
    """An engine fits one kind of GPU, one TensorRT, one graph with its weights, and the code that compiled it."""
    trt, files = bindings(), sorted({path, *(weight.file for weight in graph.weights(path).values())})
    compiler = [digest(Path(str(module.__file__))) for module in (graph, plans)]
    key = entry("engines", gpu, trt.__name__, trt.__version__, [bundle.files[f.name] for f in files], compiler, shape)
    return engines.place(bundle, path.name, gpu, key.name)


def cached_plan(bundle: Bundle, path: Path, gpu: str, *shape: Any) -> bytes:
    """Compiled here only if it was neither compiled nor pulled before."""
    return cached_bytes(engine_entry(bundle, path, gpu, *shape), lambda: plans.compile_graph(path, *shape).data)


class TensorRtStage(DeviceStage):
    def __init__(self, bundle: Bundle, name: str, slots: int, device: str, *, graphs: bool = True) -> None:
        super().__init__(bundle, name, slots, device)
        self._runtime = require(bindings().Runtime(logger()), "start")
        self._engines = {operation: self._load(operation) for operation in self.specs}
        self.start(graphs)

    def _load(self, operation: str) -> Any:
        path = self.bundle.graph(self.name, operation)
        plan = cached_plan(self.bundle, path, torch.cuda.get_device_name(), self.shapes[operation], self.precision)
        return require(self._runtime.deserialize_cuda_engine(plan), f"load the engine of {path}")

    def state_type(self, name: str) -> torch.dtype:
        return _TYPES[self._engines["step"].get_tensor_dtype(name).name]

    def bind(self, operation: str, shape: tuple[int, int], tensors: Tensors) -> Execute:
        trt, engine, profile = bindings(), self._engines[operation], self.shapes[operation].index(shape)
        stream = torch.cuda.current_stream().cuda_stream
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = require(engine.create_execution_context(strategy), "make a context")
        require(context.set_optimization_profile_async(profile, stream), "choose a profile")
        for name, tensor in tensors.items():
            require(context.set_input_shape(name, tuple(tensor.shape)), f"take the shape of {name}")
        scratch_bytes = max(engine.get_device_memory_size_for_profile_v2(profile), 1)
        scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=self.device)
        context.set_device_memory(scratch.data_ptr(), scratch_bytes)

        bound, outputs = dict(tensors), {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if name.startswith(CACHE):
                if (alias := engine.get_aliased_input_tensor(name)) != STATE + name.removeprefix(CACHE):
                    raise BundleError(f"TensorRT {trt.__version__} would not update {name} in place")
                bound[name] = tensors[alias]
            elif name not in tensors:
                sizes, dtype = tuple(context.get_tensor_shape(name)), _TYPES[engine.get_tensor_dtype(name).name]
                bound[name] = outputs[name] = torch.empty(sizes, dtype=dtype, device=self.device)
            # Each tensor starts an allocation of torch's, which gives the 256-byte alignment that TensorRT needs.
            require(context.set_tensor_address(name, bound[name].data_ptr()), f"bind {name}")

        def execute(_kept_alive: Any = (scratch, bound)) -> Tensors:
            require(context.execute_async_v3(stream), f"run {self.name}")
            return outputs

        return execute
