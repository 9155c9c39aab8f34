"""A stage as a Triton model, and the calls that reach such models from `tts`."""

from typing import Any

import triton_python_backend_utils as pb

from tritone.wire import MODEL
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.logs import log_as_json
from tritone_backend.runtimes import load_stage
from tritone_backend.stages import Arrays, Stage, Stages

from .loading import load
from .metrics import StageMetrics, timed
from .packing import INPUT_NAMES, OUTPUT_NAMES, pack, unpack
from .stage_key import stage_key


class StageModel:
    """The Triton model for one stage. A subclass names the stage."""

    stage: str

    def initialize(self, args: dict[str, str]) -> None:
        self._bundle, self._settings, prefix = load(args, stateful=self.stage != "depth")
        self._key = stage_key().encode()
        self._metrics = StageMetrics(prefix + MODEL)
        log_as_json()

        # With these settings `tts` holds the stages itself. Its own config.pbtxt can still say
        # otherwise, and then this stage is loaded by its first call.
        self._run: Stage | None = None if self._settings.inline else self._load()

    def _load(self) -> Stage:
        if self.stage == "depth" and "depth" not in self._bundle.speaking_stages:
            # One repository serves every bundle, and its `frame` ensemble needs this model to load.
            return _pass_through

        stage = load_stage(self._bundle, self.stage, self._settings)
        self._metrics.set_graph_counts(self.stage, stage.graph_counts())
        return timed(stage, self._metrics.stage_timer(self.stage))

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def finalize(self) -> None:
        self._metrics.close()

    def _answer(self, request: Any) -> Any:
        try:
            packed = [pb.get_input_tensor_by_name(request, name).as_numpy() for name in INPUT_NAMES]
            operation, inputs = unpack(self._key, *packed)
            self._run = self._run or self._load()
            outputs = self._run(operation, inputs)
            return pb.InferenceResponse(_tensors(OUTPUT_NAMES, self._key, operation, outputs))
        except Exception as error:
            return pb.InferenceResponse(error=pb.TritonError(f"{self.stage} failed: {error!r}"))


def remote_stages(bundle: Bundle, prefix: str) -> Stages:
    """The stages as calls to the other models in this Triton."""
    temporal = _remote_stage(f"{prefix}temporal")
    codec = _remote_stage(f"{prefix}codec")
    if "depth" not in bundle.speaking_stages:
        return Stages.chain(temporal, None, codec)
    return Stages(temporal, _remote_stage(f"{prefix}frame"), codec)


def _remote_stage(model_name: str) -> Stage:
    key = stage_key().encode()

    def call(operation: str, inputs: Arrays) -> Arrays:
        request = pb.InferenceRequest(
            model_name=model_name,
            requested_output_names=OUTPUT_NAMES,
            inputs=_tensors(INPUT_NAMES, key, operation, inputs),
        )
        response = request.exec()
        if response.has_error():
            raise RuntimeError(response.error().message())

        # The tensors are views of shared memory that is freed with the response, so copy them.
        packed = []
        for name in OUTPUT_NAMES:
            packed.append(pb.get_output_tensor_by_name(response, name).as_numpy().copy())
        _, outputs = unpack(key, *packed)
        return outputs

    return call


def _tensors(names: list[str], key: bytes, operation: str, arrays: Arrays) -> list[Any]:
    packed = pack(key, operation, arrays)
    return [pb.Tensor(name, values) for name, values in zip(names, packed, strict=True)]


def _pass_through(operation: str, arrays: Arrays) -> Arrays:
    return arrays
