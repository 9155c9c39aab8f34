"""Exports the networks to ONNX. `python -m tritone_build.export` renews the built-in voice's graphs.

A graph depends on the config alone. Its weights are references, by parameter name, into a file that
the bundler fills from the checkpoint without torch.
"""

import logging
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.func import functional_call
from tqdm import tqdm

from tritone_backend.bundle import CACHE, NEXT, STATE

from .checkpoint import BUILTIN, Checkpoint
from .networks.dsm import VOICE_POSITIONS, Dsm, DsmConfig, Tensors
from .networks.vits import VitsCodec

_OPSET = 24  # the first with TensorScatter
_ROWS = 2  # in the example inputs: the exporter would take 1 for a constant
_ALIGNMENT = 64


def export(checkpoint: Checkpoint, folder: Path) -> None:
    """Writes STAGE.OPERATION.onnx for each of the checkpoint's graphs."""
    with torch.device("meta"):
        dsm, codec = Dsm(DsmConfig.parse(checkpoint.config)), vits_codec(checkpoint)
    codes = torch.zeros(_ROWS, codec.lookahead_frames + 2, dsm.config.dep_q, dtype=torch.int64)
    jobs = [*dsm_graphs(dsm), ("codec", "step", codec, "step", {"codes": codes}, codec.state(_ROWS))]
    export_graphs(jobs, folder)


def vits_codec(checkpoint: Checkpoint) -> VitsCodec:
    codec, noise_latents = checkpoint.codec, len(checkpoint.codec_weights()["noise"]())
    return VitsCodec(checkpoint.config["card"], noise_latents, codec["frame_latents"], codec["lookahead_frames"])


Job = tuple[str, str, nn.Module, str, Tensors, Tensors]
"""Stage, operation, module, its method, example inputs, example state."""


def dsm_graphs(dsm: Dsm) -> Iterator[Job]:
    c = dsm.config

    def ints(*shape: int) -> Tensor:
        return torch.zeros(_ROWS, *shape, dtype=torch.int64)

    def floats(*shape: int) -> Tensor:
        return torch.zeros(_ROWS, *shape)

    voice = {name: ints(1) for name in c.fuser.get("sum", [])}
    if c.cross_attention:
        width = c.conditioners["speaker_wavs"]["tensor"]["dim"]
        voice |= {"speaker_wavs": floats(VOICE_POSITIONS, width), "speaker_mask": ints(VOICE_POSITIONS)}
    if voice:
        yield "temporal", "prefill", dsm, "prefill", voice, {}
    step = {"last_text": ints(1), "last_codes": ints(c.n_q), "text_choices": ints(2)}
    step |= {"text_temperature": floats(1), "text_uniform": floats(1)}
    yield "temporal", "step", dsm, "temporal", step, dsm.state(_ROWS)
    frame = {"hidden": floats(1, c.dim), "text": ints(1), "temperature": floats(1), "uniform": floats(c.dep_q)}
    yield "depth", "step", dsm, "depth", frame, {}


def export_graphs(jobs: list[Job], folder: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    for stage, operation, module, method, inputs, state in tqdm(jobs, "Exporting", unit="graph", disable=None):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the exporter's notes on its own internals
            model = _trace(module, method, inputs, state)
        _refer_to_weights(model.graph, dict(module.named_parameters()), f"{stage}.{operation}.weights")
        (folder / f"{stage}.{operation}.onnx").write_bytes(model.SerializeToString())


class _Call(nn.Module):
    def __init__(self, module: nn.Module, method: str) -> None:
        super().__init__()
        self.module, self.method = module, method

    def forward(self, tensors: Tensors) -> Tensors:
        return getattr(self.module, self.method)(tensors)


def _trace(module: Any, method: str, inputs: Tensors, state: Tensors) -> onnx.ModelProto:
    """The weights go in as inputs, so that no value of theirs is folded into the graph."""
    call, tensors = _Call(module, method), inputs | state
    weights = {name: torch.empty(p.shape) for name, p in module.named_parameters()}
    returned: list[str] = []

    class Graph(nn.Module):
        def forward(self, tensors: Tensors, weights: Tensors) -> tuple[Tensor, ...]:
            outputs = functional_call(call, {f"module.{name}": w for name, w in weights.items()}, (tensors,))
            returned[:] = outputs
            return tuple(outputs.values())

    dynamic = {name: {0: Dim.DYNAMIC} for name in tensors}
    if "codes" in inputs:
        dynamic["codes"][1] = Dim.DYNAMIC
    program = torch.export.export(Graph(), (tensors, weights), dynamic_shapes=(dynamic, dict.fromkeys(weights)))
    remembered = module.state(0)
    exported = torch.onnx.export(
        program,
        opset_version=_OPSET,
        input_names=[*inputs, *(STATE + name for name in state), *weights],
        output_names=[NEXT + name if name in remembered else name for name in returned],
        verbose=False,
    )
    assert exported is not None
    return _tidy(exported.model_proto, len(tensors))


def _tidy(model: onnx.ModelProto, inputs: int) -> onnx.ModelProto:
    """Drops the exporter's stack traces and symbol names, and marks the caches."""
    graph = model.graph
    caches = {n.output[0]: CACHE + n.input[0].removeprefix(STATE) for n in graph.node if n.op_type == "TensorScatter"}
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [caches.get(name, name) for name in names]
    for value in (*graph.input[:inputs], *graph.output):
        value.name = caches.get(value.name, value.name)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param:
                dim.dim_param = f"{value.name}_length" if axis else "batch"
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    model.ClearField("producer_version")
    return model


def _refer_to_weights(graph: onnx.GraphProto, parameters: dict[str, nn.Parameter], file: str) -> None:
    used, offset = {name for node in graph.node for name in node.input}, 0
    for value in [value for value in graph.input if value.name in parameters]:
        graph.input.remove(value)
        if value.name not in used:
            continue
        shape = parameters[value.name].shape
        tensor = graph.initializer.add(name=value.name, dims=shape, data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        size = 4 * math.prod(shape)
        for key, setting in {"location": file, "offset": offset, "length": size}.items():
            tensor.external_data.add(key=key, value=str(setting))
        offset += -(-size // _ALIGNMENT) * _ALIGNMENT


if __name__ == "__main__":
    export(Checkpoint.open(BUILTIN), BUILTIN)
