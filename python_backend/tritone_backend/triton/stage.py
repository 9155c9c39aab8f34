"""A stage as a Triton model, and the call that reaches it from `tts`."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import triton_python_backend_utils as pb

from ..profiles import policy
from ..runtimes import load_stage
from ..stages import Arrays, Stage
from .loading import load
from .packing import NAMES, pack, unpack

_RESULTS = [f"{name}_OUT" for name in NAMES]


class StageModel:
    stage: str

    def initialize(self, args: dict[str, str]) -> None:
        bundle, settings, _ = load(args, stateful=self.stage != "depth")
        self._run = load_stage(bundle, self.stage, settings)
        decoupled = pb.using_decoupled_model_transaction_policy(json.loads(args["model_config"]))
        self._lanes = ThreadPoolExecutor(policy(settings).codec_lanes) if decoupled else None

    def execute(self, requests: list[Any]) -> list[Any] | None:
        if not self._lanes:
            return [self._answer(request) for request in requests]
        for request in requests:
            self._lanes.submit(self._send, request, request.get_response_sender())
        return None

    def finalize(self) -> None:
        if self._lanes:
            self._lanes.shutdown()

    def _send(self, request: Any, sender: Any) -> None:
        sender.send(self._answer(request), flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _answer(self, request: Any) -> Any:
        try:
            operation, arrays = unpack(*(pb.get_input_tensor_by_name(request, name).as_numpy() for name in NAMES))
            return pb.InferenceResponse(list(map(pb.Tensor, _RESULTS, pack(operation, self._run(operation, arrays)))))
        except Exception as error:
            return pb.InferenceResponse(error=pb.TritonError(f"{self.stage} failed: {error!r}"))


def remote_stage(model: str, decoupled: bool) -> Stage:
    def call(operation: str, arrays: Arrays) -> Arrays:
        inputs = list(map(pb.Tensor, NAMES, pack(operation, arrays)))
        request = pb.InferenceRequest(model_name=model, requested_output_names=_RESULTS, inputs=inputs)
        response = next(iter([*request.exec(decoupled=True)])) if decoupled else request.exec()
        if response.has_error():
            raise RuntimeError(response.error().message())
        # Copied, because the tensors are views of shared memory that goes with the response.
        return unpack(*(pb.get_output_tensor_by_name(response, name).as_numpy().copy() for name in _RESULTS))[1]

    return call
