"""TensorRT's runtime played by ONNX Runtime, on a CPU, so that a test can give a stage a faulty engine."""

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


def pretend(monkeypatch, fault=lambda outputs: outputs):
    def compile_graph(path, profiles, *_):
        return plans.Plan(json.dumps([str(path), profiles]).encode(), 0)

    runtime = SimpleNamespace(deserialize_cuda_engine=lambda plan: Engine(*json.loads(plan), fault))
    monkeypatch.setattr(plans, "compile_graph", compile_graph)
    monkeypatch.setattr(plans.bindings(), "Runtime", lambda logger: runtime)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "NVIDIA L4")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))


class Engine:
    device_memory_size_v2 = 0

    def __init__(self, path, profiles, fault):
        self.path, self.profiles, self.fault = Path(path), profiles, fault
        self.session = ort.InferenceSession(path)
        model = graph.load(self.path).graph
        self.inputs = [value.name for value in model.input]
        self.outputs = [value.name for value in model.output if value.name != UNREAD]
        kinds = {
            value.name: value.type.tensor_type.elem_type for value in (*model.input, *model.output)
        }
        self.types = {
            name: onnx.helper.tensor_dtype_to_np_dtype(kind) for name, kind in kinds.items()
        }
        self.num_io_tensors = len(self.inputs + self.outputs)

    def get_tensor_name(self, index):
        return (self.inputs + self.outputs)[index]

    def get_tensor_dtype(self, name):
        return SimpleNamespace(name="INT64" if self.types[name] == np.int64 else "FLOAT")

    def get_aliased_input_tensor(self, name):
        return name.replace(CACHE, STATE)

    def create_execution_context(self, strategy):
        return Context(self)


class Context:
    def __init__(self, engine):
        self.engine = engine
        self.addresses = {}

    def set_optimization_profile_async(self, index, stream):
        engine = self.engine
        rows, length = engine.profiles[index]
        self.shapes = {
            name: (rows, *spec.shape) for name, spec in graph.inputs(engine.path, length).items()
        }
        ones = {name: np.ones(shape, engine.types[name]) for name, shape in self.shapes.items()}
        self.shapes |= {name: result.shape for name, result in self._run(ones).items()}
        return True

    def set_device_memory(self, address, size):
        pass

    def set_input_shape(self, name, shape):
        return shape == self.shapes[name]

    def get_tensor_shape(self, name):
        return self.shapes[name]

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return address % 64 == 0  # as aligned as torch's allocations are on a CPU

    def execute_async_v3(self, stream):
        results = self._run({name: self._memory(name) for name in self.engine.inputs})
        for name, result in self.engine.fault(results).items():
            self._memory(name)[:] = result
        return True

    def _run(self, inputs):
        return dict(
            zip(
                self.engine.outputs,
                self.engine.session.run(self.engine.outputs, inputs),
                strict=True,
            )
        )

    def _memory(self, name):
        dtype, shape = self.engine.types[name], self.shapes[name]
        memory = (ctypes.c_char * (dtype.itemsize * math.prod(shape))).from_address(
            self.addresses[name]
        )
        return np.frombuffer(memory, dtype).reshape(shape)
