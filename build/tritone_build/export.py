"""Exports the networks to ONNX.

A graph depends on the config alone. Its weights are references, by parameter name, into a file that
the bundler fills from the checkpoint without torch.

`python -m tritone_build.export` renews the graphs that are shipped: the built-in voice's and
Kokoro's.
"""

import math
from pathlib import Path
from typing import Any

import onnx
from torch import nn

from tritone_backend.bundles.manifest import BundleError

from .checkpoints import kokoro
from .checkpoints.dsm import BUILTIN, DsmCheckpoint
from .checkpoints.protocol import Config
from .checkpoints.tensors import Stored, Weights
from .networks.catalog import METHODS, empty_state, example_inputs, network
from .networks.kokoro_config import KokoroConfig
from .tracing import trace

_EXAMPLE_ROWS = 2
_FLOAT32_BYTES = 4
_ALIGNMENT_BYTES = 64  # of each tensor in a weights file


def export(config: Config, stage: str, operation: str, weights: Weights) -> bytes:
    """The operation's graph, whose weights are to be in the file STAGE.OPERATION.weights."""
    module = checked_network(config, stage, weights)
    inputs = example_inputs(module, stage, operation, _EXAMPLE_ROWS)
    state = empty_state(module, stage, _EXAMPLE_ROWS)

    model = trace(
        module,
        METHODS[stage][operation],
        inputs,
        state,
        reads_state=operation != "prefill",
        open_ended=getattr(module, "open_ended", ()),
    )
    _refer_to_weights(model.graph, dict(module.named_parameters()), f"{stage}.{operation}.weights")
    return model.SerializeToString()


def checked_network(config: Config, stage: str, weights: Weights) -> Any:
    """The stage's network. Raises unless the checkpoint holds its tensors and no others."""
    found = {name: list(stored.shape) for name, stored in weights.items()}
    try:
        module = network(stage, config, found)
    except (KeyError, TypeError, ValueError) as error:
        raise BundleError(
            f"the checkpoint's config does not describe a model that Tritone runs: {error}"
        ) from error

    needed = {name: list(parameter.shape) for name, parameter in module.named_parameters()}
    names = sorted({*found, *needed})
    misfits = [name for name in names if found.get(name) != needed.get(name)]
    if misfits:
        name = misfits[0]
        raise BundleError(
            f"the checkpoint's weights do not fit its config in {len(misfits)} tensors, such as "
            f"{name} (it has {found.get(name, 'none')}, and needs {needed.get(name, 'none')}): "
            "take both from the same model"
        )
    return module


def _refer_to_weights(
    graph: onnx.GraphProto, parameters: dict[str, nn.Parameter], file: str
) -> None:
    """Replaces each input that is a parameter by a place in the file, or drops it if unused."""
    used = set()
    for node in graph.node:
        used.update(node.input)

    offset = 0
    weight_inputs = [value for value in graph.input if value.name in parameters]
    for value in weight_inputs:
        graph.input.remove(value)
        if value.name not in used:
            continue

        shape = parameters[value.name].shape
        size_bytes = _FLOAT32_BYTES * math.prod(shape)
        tensor = graph.initializer.add(name=value.name, dims=shape)
        tensor.data_type = onnx.TensorProto.FLOAT
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=file)
        tensor.external_data.add(key="offset", value=str(offset))
        tensor.external_data.add(key="length", value=str(size_bytes))
        offset += math.ceil(size_bytes / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


def shipped_graphs() -> dict[Path, bytes]:
    """What each of the graphs that come with Tritone should hold."""
    graphs = {}
    builtin = DsmCheckpoint.open(BUILTIN)
    for stage, weights in builtin.weights().items():
        graphs[BUILTIN / f"{stage}.step.onnx"] = export(builtin.config, stage, "step", weights)

    config = kokoro.bundle_config(KokoroConfig())
    for stage in ("temporal", "codec"):
        parameters = network(stage, config, {}).named_parameters()
        shapes = {name: Stored(weight.shape, weight.numpy) for name, weight in parameters}
        for operation in kokoro.KokoroCheckpoint.operations(config, stage):
            path = kokoro.SHIPPED / f"{stage}.{operation}.onnx"
            graphs[path] = export(config, stage, operation, shapes)
    return graphs


if __name__ == "__main__":
    for graph_path, graph in shipped_graphs().items():
        graph_path.write_bytes(graph)
