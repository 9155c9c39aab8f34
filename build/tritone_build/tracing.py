"""Traces a network's method into an ONNX graph.

The weights are inputs of the graph, so that none of their values is folded into it.

This uses torch's TorchScript tracer, which is deprecated, and is one reason why torch is pinned.
Its successor takes about 50 ms for each operator, and Qwen3-TTS has some 10,000. The tracer stops
at opset 20, so `symbolics.py` supplies newer operators, and the graph is then moved to their opset.
"""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn
from torch.nn.utils.stateless import _reparametrize_module  # `functional_call` cannot be traced

from tritone_backend.bundles.manifest import CACHE, NEXT, STATE

from .networks.attention import Tensors
from .symbolics import register_symbolics

_TRACED_OPSET = 20
_OPSET = 24  # the first with TensorScatter
_IR_VERSION = 10


class _Positional(nn.Module):
    """A network's method as the tracer needs it: from positional tensors, to a tuple of them."""

    def __init__(self, network: nn.Module, method: str, tensor_names: list[str]) -> None:
        super().__init__()
        # Holding only the bound method keeps the network's parameters out of this module's own.
        self._method = getattr(network, method)
        self._tensor_names = tensor_names
        self._weight_names = [name for name, _ in network.named_parameters()]
        self.output_names: list[str] = []  # known once it has run

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Takes the method's tensors, and then the network's weights."""
        count = len(self._tensor_names)
        tensors = dict(zip(self._tensor_names, arguments[:count], strict=True))
        weights = dict(zip(self._weight_names, arguments[count:], strict=True))

        with _reparametrize_module(self._method.__self__, weights):
            outputs = self._method(tensors)
        self.output_names = list(outputs)
        return tuple(outputs.values())


def trace(
    network: nn.Module,
    method: str,
    inputs: Tensors,
    state: Tensors,
    *,
    reads_state: bool,
    open_ended: Sequence[str],
) -> onnx.ModelProto:
    """The batch can have any size, and so can the second axis of the inputs in `open_ended`.

    An output that has the name of a tensor in `state` is the next value of that tensor.
    """
    tensors = dict(inputs)
    input_names = list(inputs)
    if reads_state:
        tensors.update(state)
        input_names += [STATE + name for name in state]

    open_axes = {}
    for name in input_names:
        open_axes[name] = {0: "batch", 1: "length"} if name in open_ended else {0: "batch"}

    weights = {name: torch.empty(weight.shape) for name, weight in network.named_parameters()}
    positional = _Positional(network, method, list(tensors))
    file = io.BytesIO()
    register_symbolics(_TRACED_OPSET)
    with warnings.catch_warnings(), torch.no_grad():
        # The warnings are about the tracer's age, and about sizes that become constants.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            positional,
            (*tensors.values(), *weights.values()),
            file,  # type: ignore[arg-type]
            input_names=[*input_names, *weights],
            opset_version=_TRACED_OPSET,
            dynamic_axes=open_axes,
            do_constant_folding=False,
            dynamo=False,
        )

    model = onnx.load_from_string(file.getvalue())
    output_names = [NEXT + name if name in state else name for name in positional.output_names]
    _rename_values(model.graph, output_names)
    _correct_output_types(model.graph)
    _move_to_newer_opset(model)
    return model


def _rename_values(graph: onnx.GraphProto, output_names: list[str]) -> None:
    """Names the outputs and the caches that are written in place, and numbers all else."""
    new_names: dict[str, str] = {}
    for node in graph.node:
        for name in node.output:
            new_names[name] = f"t{len(new_names)}"
    for value, name in zip(graph.output, output_names, strict=True):
        new_names[value.name] = name
    for node in graph.node:
        if node.op_type == "TensorScatter":
            new_names[node.output[0]] = CACHE + node.input[0].removeprefix(STATE)

    for node in graph.node:
        node.ClearField("name")
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names[name] for name in node.output]
    for value in graph.output:
        value.name = new_names[value.name]


def _correct_output_types(graph: onnx.GraphProto) -> None:
    """Drops the tracer's guesses at shapes. A cache has the shape of its own input."""
    input_types = {value.name: value.type for value in graph.input}
    for value in graph.output:
        if value.name.startswith(CACHE):
            value.type.CopyFrom(input_types[STATE + value.name.removeprefix(CACHE)])
        else:
            value.type.tensor_type.ClearField("shape")
    graph.ClearField("value_info")


def _move_to_newer_opset(model: onnx.ModelProto) -> None:
    """Makes the newer operators standard ones, and leaves no trace of torch's version."""
    for node in model.graph.node:
        node.ClearField("domain")
    model.ClearField("producer_version")
    model.ClearField("opset_import")
    model.opset_import.add(domain="", version=_OPSET)
    model.ir_version = _IR_VERSION
