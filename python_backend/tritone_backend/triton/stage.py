"""A stage as a Triton model, and the call that reaches it from `tts`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

from ..bundle import Bundle
from ..runtimes.onnx import OnnxStage
from ..settings import Settings
from ..stages import Arrays, Stage
from .packing import NAMES, pack, unpack

_RESULTS = [f"{name}_OUT" for name in NAMES]


def load(args: dict[str, str]) -> tuple[Bundle, Settings]:
    """What every model's `initialize` starts with."""
    if not np.__version__.startswith("1."):
        raise RuntimeError(f"Triton can send empty tensors with numpy {np.__version__}: install 'numpy<2'")
    parameters = json.loads(args["model_config"]).get("parameters", {})
    settings = Settings.read({key: value["string_value"] for key, value in parameters.items()})
    return Bundle.open(Path(settings.bundle)), settings


class StageModel:
    stage: str

    def initialize(self, args: dict[str, str]) -> None:
        bundle, settings = load(args)
        self._run = OnnxStage(bundle, self.stage, settings.slots)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        try:
            operation, arrays = unpack(*(pb.get_input_tensor_by_name(request, name).as_numpy() for name in NAMES))
            return pb.InferenceResponse(list(map(pb.Tensor, _RESULTS, pack(operation, self._run(operation, arrays)))))
        except Exception as error:
            return pb.InferenceResponse(error=pb.TritonError(f"{self.stage} failed: {error!r}"))


def remote_stage(model: str) -> Stage:
    def call(operation: str, arrays: Arrays) -> Arrays:
        inputs = list(map(pb.Tensor, NAMES, pack(operation, arrays)))
        response = pb.InferenceRequest(model_name=model, requested_output_names=_RESULTS, inputs=inputs).exec()
        if response.has_error():
            raise RuntimeError(response.error().message())
        # Copied, because the tensors are views of shared memory that goes with the response.
        return unpack(*(pb.get_output_tensor_by_name(response, name).as_numpy().copy() for name in _RESULTS))[1]

    return call
