"""Exports the networks to ONNX. `python -m tritone_build.export` renews the built-in voice's graphs.

A graph depends on the config alone. Its weights are references, by parameter name, into a file that
the bundler fills from the checkpoint without torch.
"""

import math
from typing import Any

import onnx
from torch import nn

from tritone_backend.bundles.manifest import BundleError

from .checkpoints.dsm import BUILTIN, Checkpoint
from .checkpoints.parts import Weights
from .networks.catalog import METHODS, empty_state, example_inputs, network
from .tracing import trace

_ROWS = 2  # in the example inputs
_ALIGNMENT = 64


def export(config: dict[str, Any], stage: str, operation: str, weights: Weights) -> bytes:
    """The graph, whose weights are to be in STAGE.OPERATION.weights."""
    module = checked_network(config, stage, weights)
    open_ended = getattr(module, "open_ended", ())
    inputs = example_inputs(module, stage, operation, _ROWS)
    state = {} if operation == "prefill" else empty_state(module, stage, _ROWS)
    model = trace(module, METHODS[stage][operation], inputs, state, open_ended)
    _refer_to_weights(model.graph, dict(module.named_parameters()), f"{stage}.{operation}.weights")
    return model.SerializeToString()


def checked_network(config: dict[str, Any], stage: str, weights: Weights) -> Any:
    """The stage's network, if the checkpoint holds its tensors and no others."""
    found = {name: list(stored.shape) for name, stored in weights.items()}
    try:
        module = network(stage, config, found)
    except (KeyError, TypeError, ValueError) as error:
        raise BundleError(
            f"the checkpoint's config does not describe a model that Tritone runs: {error}"
        ) from error
    needed = {name: list(parameter.shape) for name, parameter in module.named_parameters()}
    if wrong := sorted(name for name in {*found, *needed} if found.get(name) != needed.get(name)):
        there, wanted = (shapes.get(wrong[0], "none") for shapes in (found, needed))
        raise BundleError(
            f"the checkpoint's weights do not fit its config in {len(wrong)} tensors, such as {wrong[0]} "
            f"(it has {there}, and needs {wanted}): take both from the same model"
        )
    return module


def _refer_to_weights(
    graph: onnx.GraphProto, parameters: dict[str, nn.Parameter], file: str
) -> None:
    used, offset = {name for node in graph.node for name in node.input}, 0
    for value in [value for value in graph.input if value.name in parameters]:
        graph.input.remove(value)
        if value.name not in used:
            continue
        shape = parameters[value.name].shape
        tensor = graph.initializer.add(
            name=value.name, dims=shape, data_type=onnx.TensorProto.FLOAT
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        size = 4 * math.prod(shape)
        for key, setting in {"location": file, "offset": offset, "length": size}.items():
            tensor.external_data.add(key=key, value=str(setting))
        offset += -(-size // _ALIGNMENT) * _ALIGNMENT


if __name__ == "__main__":
    builtin = Checkpoint.open(BUILTIN)
    for name, tensors in builtin.weights().items():
        (BUILTIN / f"{name}.step.onnx").write_bytes(export(builtin.config, name, "step", tensors))
