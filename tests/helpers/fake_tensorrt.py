"""ONNX Runtime plays TensorRT on a CPU, so that a test can give a stage a faulty engine."""

import ctypes
import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import torch

from tritone_backend.bundles.manifest import CACHE, STATE, UNREAD
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.gpu import plans

_CPU_ALIGNMENT_BYTES = 64  # of torch's allocations


def pretend(monkeypatch, fault=lambda outputs: outputs):
    """`fault` is given the outputs of each run, and returns those that the engine writes."""

    def compile_graph(path, profiles, *_):
        return plans.Plan(json.dumps([str(path), profiles]).encode(), activation_bytes=0)

    def deserialize_cuda_engine(plan):
        path, profiles = json.loads(plan)
        return Engine(Path(path), profiles, fault)

    runtime = SimpleNamespace(deserialize_cuda_engine=deserialize_cuda_engine)
    monkeypatch.setattr(plans, "compile_graph", compile_graph)
    monkeypatch.setattr(plans.bindings(), "Runtime", lambda logger: runtime)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "NVIDIA L4")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))


class Engine:
    """The part of TensorRT's ICudaEngine that a stage uses."""

    device_memory_size_v2 = 0

    def __init__(self, path, profiles, fault):
        self.path = path
        self.profiles = profiles
        self.fault = fault
        self._session = ort.InferenceSession(path)

        onnx_graph = graph.load(path).graph
        self.inputs = [value.name for value in onnx_graph.input]
        self._outputs = [value.name for value in onnx_graph.output if value.name != UNREAD]
        self._names = self.inputs + self._outputs
        self.num_io_tensors = len(self._names)

        self.dtypes = {}
        for value in (*onnx_graph.input, *onnx_graph.output):
            onnx_type = value.type.tensor_type.elem_type
            self.dtypes[value.name] = onnx.helper.tensor_dtype_to_np_dtype(onnx_type)

    def run(self, inputs):
        results = self._session.run(self._outputs, inputs)
        return dict(zip(self._outputs, results, strict=True))

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_dtype(self, name):
        type_name = "INT64" if self.dtypes[name] == np.int64 else "FLOAT"
        return SimpleNamespace(name=type_name)

    def get_aliased_input_tensor(self, name):
        return name.replace(CACHE, STATE)

    def create_execution_context(self, strategy):
        return Context(self)


class Context:
    """The part of TensorRT's IExecutionContext that a stage uses. It works on bare addresses."""

    def __init__(self, engine):
        self._engine = engine
        self._shapes = {}
        self._addresses = {}

    def set_optimization_profile_async(self, index, stream):
        """Runs the graph once, to learn the shapes of its outputs."""
        engine = self._engine
        rows, length = engine.profiles[index]
        ones = {}
        for name, spec in graph.inputs(engine.path, length).items():
            ones[name] = np.ones((rows, *spec.shape), engine.dtypes[name])

        tensors = ones | engine.run(ones)
        self._shapes = {name: array.shape for name, array in tensors.items()}
        return True

    def set_device_memory(self, address, size):
        pass

    def set_input_shape(self, name, shape):
        return shape == self._shapes[name]

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return address % _CPU_ALIGNMENT_BYTES == 0

    def execute_async_v3(self, stream):
        engine = self._engine
        results = engine.run({name: self._array_at(name) for name in engine.inputs})
        for name, result in engine.fault(results).items():
            self._array_at(name)[:] = result
        return True

    def _array_at(self, name):
        """The memory that the tensor of this name was bound to."""
        dtype = self._engine.dtypes[name]
        shape = self._shapes[name]
        buffer_type = ctypes.c_char * (dtype.itemsize * math.prod(shape))
        buffer = buffer_type.from_address(self._addresses[name])
        return np.frombuffer(buffer, dtype).reshape(shape)
