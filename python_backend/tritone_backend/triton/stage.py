"""A stage as a Triton model, and the call that reaches it from `tts`."""

from typing import Any

import triton_python_backend_utils as pb

from tritone.wire import MODEL
from tritone_backend.logs import log_as_json
from tritone_backend.runtimes import load_stage
from tritone_backend.stages import Arrays, Stage

from .loading import load
from .metrics import Metrics, timed
from .packing import NAMES, pack, unpack

_RESULTS = [f"{name}_OUT" for name in NAMES]


class StageModel:
    stage: str

    def initialize(self, args: dict[str, str]) -> None:
        bundle, settings, prefix = load(args, stateful=self.stage != "depth")
        self._metrics = Metrics(prefix + MODEL)
        log_as_json()
        stage = load_stage(bundle, self.stage, settings)
        self._metrics.graphs(self.stage, stage.graph_counts())
        self._run = timed(stage, self._metrics.stage(self.stage))

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def finalize(self) -> None:
        self._metrics.close()

    def _answer(self, request: Any) -> Any:
        try:
            operation, arrays = unpack(
                *(pb.get_input_tensor_by_name(request, name).as_numpy() for name in NAMES)
            )
            return pb.InferenceResponse(
                list(map(pb.Tensor, _RESULTS, pack(operation, self._run(operation, arrays))))
            )
        except Exception as error:
            return pb.InferenceResponse(error=pb.TritonError(f"{self.stage} failed: {error!r}"))


def remote_stage(model: str) -> Stage:
    def call(operation: str, arrays: Arrays) -> Arrays:
        inputs = list(map(pb.Tensor, NAMES, pack(operation, arrays)))
        response = pb.InferenceRequest(
            model_name=model, requested_output_names=_RESULTS, inputs=inputs
        ).exec()
        if response.has_error():
            raise RuntimeError(response.error().message())
        # Copied, because the tensors are views of shared memory that goes with the response.
        return unpack(
            *(pb.get_output_tensor_by_name(response, name).as_numpy().copy() for name in _RESULTS)
        )[1]

    return call
