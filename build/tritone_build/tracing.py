"""From a network's method to an ONNX graph, with the weights as inputs so that none of their values is folded in.

This uses torch's TorchScript tracer, which is deprecated, and is one reason why torch is pinned. Its successor
takes about 50 ms for each operator, and Qwen3-TTS has some 10,000. The tracer stops at opset 20, so the three
newer operators are written here, as are the reshapes that it would work out from shapes while the graph runs.
"""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn.utils.stateless import _reparametrize_module  # `functional_call` refuses to be traced
from torch.onnx import symbolic_helper

from tritone_backend.bundles.manifest import CACHE, NEXT, STATE

from .networks.attention import NEWER, Tensors

_TRACED_OPSET, _OPSET, _IR_VERSION = 20, 24, 10  # 24 is the first with TensorScatter


def trace(
    module: Any, method: str, inputs: Tensors, state: Tensors, open_ended: Sequence[str]
) -> onnx.ModelProto:
    """The batch is open, and so is the second axis of the inputs `open_ended`."""
    tensors = inputs | state
    weights = {name: torch.empty(p.shape) for name, p in module.named_parameters()}
    remembered = state or (module.state(0) if method == "prefill" else {})
    returned: list[str] = []

    class Graph(nn.Module):
        def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
            with _reparametrize_module(
                module, dict(zip(weights, given[len(tensors) :], strict=True))
            ):
                outputs = getattr(module, method)(dict(zip(tensors, given, strict=False)))
            returned[:] = [NEXT + name if name in remembered else name for name in outputs]
            return tuple(outputs.values())

    names, file = [*inputs, *(STATE + name for name in state)], io.BytesIO()
    axes = {name: {0: "batch"} | ({1: "length"} if name in open_ended else {}) for name in names}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # on the tracer's age, and on sizes that become constants
        for name, symbolic in _OPERATORS.items():
            torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, _TRACED_OPSET)
        torch.onnx.export(
            Graph(),
            (*tensors.values(), *weights.values()),
            file,  # type: ignore[arg-type]
            input_names=[*names, *weights],
            opset_version=_TRACED_OPSET,
            dynamic_axes=axes,
            do_constant_folding=False,
            dynamo=False,
        )
    return _tidy(onnx.load_from_string(file.getvalue()), returned)


def _tidy(model: onnx.ModelProto, outputs: list[str]) -> onnx.ModelProto:
    """Names the outputs, marks the caches, and moves to the newer opset."""
    graph = model.graph
    names = {
        name: f"t{i}" for i, name in enumerate(name for node in graph.node for name in node.output)
    }
    names |= {value.name: name for value, name in zip(graph.output, outputs, strict=True)}
    names |= {
        n.output[0]: CACHE + n.input[0].removeprefix(STATE)
        for n in graph.node
        if n.op_type == "TensorScatter"
    }
    for node in graph.node:
        node.ClearField("domain")
        node.ClearField("name")
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    caches = {
        value.name.replace(STATE, CACHE): value.type
        for value in graph.input
        if value.name.startswith(STATE)
    }
    for value in graph.output:
        value.name = names[value.name]
        value.type.tensor_type.ClearField("shape")  # the tracer's guesses
        if value.name in caches:
            value.type.CopyFrom(caches[value.name])
    graph.ClearField("value_info")
    model.ClearField("producer_version")
    model.ClearField("opset_import")
    model.opset_import.add(domain="", version=_OPSET)
    model.ir_version = _IR_VERSION
    return model


def _attention(
    g: Any, q: Any, k: Any, v: Any, mask: Any, dropout: Any, causal: Any, *_: Any
) -> Any:
    """Fewer heads of keys than of queries need no flag."""
    masks = [] if mask.node().mustBeNone() else [mask]
    return g.op(f"{NEWER}::Attention", q, k, v, *masks, is_causal_i=_constant(causal, "i")).setType(
        q.type()
    )


def _rms_norm(g: Any, x: Any, shape: Any, weight: Any, epsilon: Any) -> Any:
    return g.op(f"{NEWER}::RMSNormalization", x, weight, epsilon_f=_constant(epsilon, "f")).setType(
        x.type()
    )


def _flatten(g: Any, x: Any, first: Any, last: Any) -> Any:
    return _reshape(g, x, _constant(first, "i"), _constant(last, "i"), [-1])


def _unflatten(g: Any, x: Any, axis: Any, sizes: Any) -> Any:
    first, given = _constant(axis, "i"), _constant(sizes, "is")
    return _reshape(
        g, x, first, first, given if -1 in given else [*given[:-1], -1]
    )  # the tracer needs a -1


def _reshape(g: Any, x: Any, first: int, last: int, sizes: list[int]) -> Any:
    """Gives these sizes to the axes `first` to `last`. Those after them must be fixed."""
    after = [] if last == -1 else symbolic_helper._get_tensor_sizes(x)[last + 1 :]
    return g.op("Reshape", x, g.op("Constant", value_t=torch.tensor([0] * first + sizes + after)))


_constant = symbolic_helper._parse_arg
_OPERATORS: dict[str, Any] = {
    "scaled_dot_product_attention": _attention,
    "rms_norm": _rms_norm,
    "flatten": _flatten,
    "unflatten": _unflatten,
}
