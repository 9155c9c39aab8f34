"""Tells the tracer how to write some of torch's operators in ONNX.

Attention and the RMS norm have operators that are too new for the tracer. For `flatten` and
`unflatten`, it would write nodes that work the sizes out while the graph runs.
"""

from typing import Any

import torch
from torch.onnx import symbolic_helper

from .networks.kv_cache import NEWER_DOMAIN


def register_symbolics(opset: int) -> None:
    symbolics: dict[str, Any] = {
        "aten::scaled_dot_product_attention": _attention,
        "aten::rms_norm": _rms_norm,
        "aten::flatten": _flatten,
        "aten::unflatten": _unflatten,
    }
    for operator, symbolic in symbolics.items():
        torch.onnx.register_custom_op_symbolic(operator, symbolic, opset)


def _attention(
    graph: Any, q: Any, k: Any, v: Any, mask: Any, dropout: Any, is_causal: Any, *_: Any
) -> Any:
    """ONNX's operator needs no flag for having fewer heads of keys than of queries."""
    inputs = [q, k, v]
    if not mask.node().mustBeNone():
        inputs.append(mask)
    mixed = graph.op(f"{NEWER_DOMAIN}::Attention", *inputs, is_causal_i=_integer(is_causal))
    return mixed.setType(q.type())


def _rms_norm(graph: Any, x: Any, shape: Any, weight: Any, epsilon: Any) -> Any:
    epsilon = symbolic_helper._parse_arg(epsilon, "f")
    normed = graph.op(f"{NEWER_DOMAIN}::RMSNormalization", x, weight, epsilon_f=epsilon)
    return normed.setType(x.type())


def _flatten(graph: Any, x: Any, first_axis: Any, last_axis: Any) -> Any:
    return _reshape(graph, x, _integer(first_axis), _integer(last_axis), [-1])


def _unflatten(graph: Any, x: Any, axis: Any, sizes: Any) -> Any:
    sizes = symbolic_helper._parse_arg(sizes, "is")
    if -1 not in sizes:  # The tracer needs one size to be left open.
        sizes = [*sizes[:-1], -1]
    return _reshape(graph, x, _integer(axis), _integer(axis), sizes)


def _reshape(graph: Any, x: Any, first_axis: int, last_axis: int, sizes: list[int]) -> Any:
    """Replaces a run of axes by axes of these sizes. Any after the run must have fixed sizes."""
    shape = [0] * first_axis + sizes  # To ONNX, 0 means that an axis keeps its size.
    if last_axis != -1:
        shape += symbolic_helper._get_tensor_sizes(x)[last_axis + 1 :]
    return graph.op("Reshape", x, graph.op("Constant", value_t=torch.tensor(shape)))


def _integer(constant: Any) -> int:
    return symbolic_helper._parse_arg(constant, "i")
