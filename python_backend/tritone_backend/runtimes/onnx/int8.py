"""Rewrites a graph's products to int8 for ONNX Runtime, in one of three kinds.

"rows" has one scale for each position and each output, so streams in a batch stay apart. "blocks" has one for every
64 inputs, which withstands a large model's outliers, and takes two to three times as long when a call has many
positions. "call" is the quickest: all of a call's positions share one scale, so it must be given one stream at a time.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tritone_backend.runtimes import graph

_BLOCK = 64
_NARROWEST = (
    33  # products with a shorter side cost little, and carry latents and the ending's score
)


def quantise_products(
    model: onnx.ModelProto, path: Path, kind: str, within: str
) -> dict[str, NDArray[Any]]:
    """Changes the model, which is the graph at `path`. Returns the values of the initialisers that it gained.

    Only weights with `within` in their names are taken.
    """
    files = {name: weight for name, weight in graph.weights(path).items() if within in name}
    makers = {name: node for node in model.graph.node for name in node.output}

    def fixed(name: str) -> NDArray[Any] | None:
        """A weight's value, through the reshaping that the networks give theirs."""
        if weight := files.get(name):
            return np.memmap(weight.file, "<f4", "r", weight.offset, weight.shape)
        node = makers.get(name)
        if (
            node is None
            or node.op_type not in ("Transpose", "Reshape")
            or (x := fixed(node.input[0])) is None
        ):
            return None
        if node.op_type == "Transpose":
            return x.transpose(node.attribute[0].ints)
        shape = numpy_helper.to_array(makers[node.input[1]].attribute[0].t)
        return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])

    nodes, tensors = [], dict[str, NDArray[Any]]()
    for node in model.graph.node:
        weight = fixed(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or min(weight.shape) < _NARROWEST:
            nodes.append(node)
            continue
        small, scales = (f"{node.input[1]}.{part}" for part in ("int8", "scales"))
        if small not in tensors:
            tensors[small], tensors[scales] = (
                _in_blocks(weight) if kind == "blocks" else _in_rows(weight)
            )
        x, y = node.input[0], node.output[0]
        if kind == "rows":
            nodes += _by_rows(x, small, scales, y)
        elif kind == "call":
            nodes.append(
                helper.make_node(
                    "DynamicQuantizeMatMul", [x, small, scales], [y], domain=graph.CONTRIBUTED
                )
            )
        else:
            sizes: Any = {
                "K": weight.shape[0],
                "N": weight.shape[1],
                "bits": 8,
                "block_size": _BLOCK,
                "accuracy_level": 4,
            }
            nodes.append(
                helper.make_node(
                    "MatMulNBits", [x, small, scales], [y], domain=graph.CONTRIBUTED, **sizes
                )
            )
    graph.replace_nodes(model, nodes, _initializers(tensors))
    return tensors


def _in_rows(weight: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """In 7 bits, because AVX2's 8-bit products can saturate."""
    scales = np.maximum(np.maximum(weight.max(0), -weight.min(0)) / 63, 1e-12, dtype=np.float32)
    return np.ascontiguousarray(np.rint(weight / scales).astype(np.int8)), scales


def _in_blocks(weight: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    blocks = np.pad(weight.T, ((0, 0), (0, -len(weight) % _BLOCK))).reshape(
        weight.shape[1], -1, _BLOCK
    )
    scales = np.maximum(np.abs(blocks).max(2) / 127, 1e-12, dtype=np.float32)
    return np.ascontiguousarray(
        (blocks / scales[..., None] + 128.5).astype(np.uint8)
    ), np.ascontiguousarray(scales)


def _by_rows(x: str, small: str, scales: str, y: str) -> list[onnx.NodeProto]:
    size, most, scale, unit, whole, product = (f"{y}.{i}" for i in range(6))
    return [
        helper.make_node("Abs", [x], [size]),
        helper.make_node("ReduceMax", [size, "int8.axis"], [most]),
        helper.make_node("Add", [most, "int8.least"], [scale]),
        helper.make_node("Div", [x, scale], [unit]),
        helper.make_node("QuantizeLinear", [unit, "int8.step", "int8.zero"], [whole]),
        helper.make_node(
            "MatMulIntegerToFloat",
            [whole, small, "int8.step", scales, "int8.zero"],
            [product],
            domain=graph.CONTRIBUTED,
        ),
        helper.make_node("Mul", [product, scale], [y]),
    ]


def _initializers(tensors: dict[str, NDArray[Any]]) -> list[onnx.TensorProto]:
    shared = {
        "axis": np.array([-1]),
        "least": np.float32(1e-20),
        "step": np.float32(1 / 127),
        "zero": np.uint8(128),
    }
    found = [
        numpy_helper.from_array(np.array(value), f"int8.{name}") for name, value in shared.items()
    ]
    for name, array in tensors.items():
        tensor = onnx.TensorProto(
            name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype)
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="given")
        found.append(tensor)
    return found
