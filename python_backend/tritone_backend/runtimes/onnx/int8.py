"""Rewrites a graph's matrix products to int8, for ONNX Runtime."""

from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.helper import make_node

from tritone_backend.runtimes import graph
from tritone_backend.runtimes.rewriting import ONNX_RUNTIME_DOMAIN, rebuild_for_onnx_runtime
from tritone_backend.stages import Arrays, Int8Plan

from .convolutions import Unfolding, as_matrix, swap_axes

_BLOCK_SIZE = 64
_LEAST_SCALE = 1e-12  # so that weights which are all zero are not divided by zero
_INT8_ARITHMETIC = 4  # the `accuracy_level` at which MatMulNBits also rounds its input to int8

# A product with a shorter side than this stays in float32. Such products cost little, and they
# carry the latents and the score that ends the speech.
_SHORTEST_SIDE = 33

_SHARED_CONSTANTS = {
    "int8.axis": np.array([-1]),
    "int8.least": np.array(1e-20, np.float32),
    "int8.step": np.array(1 / 127, np.float32),
    "int8.zero": np.array(128, np.uint8),
}


class Int8Kind(StrEnum):
    """Which values of a product share a scale. An `Int8Plan` names one of these."""

    ROWS = "rows"
    """One scale for each position and each output, so the streams in a batch stay apart."""

    BLOCKS = "blocks"
    """One scale for every 64 inputs, which withstands a large model's outliers.

    It takes two to three times as long when a call has many positions.
    """

    CONVOLUTIONS = "convolutions"
    """Like `ROWS`, for convolutions in place of matrix products."""

    UNIT_CONVOLUTIONS = "unit convolutions"
    """For convolutions whose inputs lie from -1 to 1, and so need no scale. Others are clipped.

    Each value is rounded once, and not once for each tap that reads it, which is much quicker.
    """


class _Product(NamedTuple):
    """The names of the tensors in one int8 product."""

    input: str
    weight: str
    scales: str
    output: str


def quantise_products(model: onnx.ModelProto, path: Path, plan: Int8Plan) -> Arrays:
    """Changes the model, which is the graph at `path`.

    Returns the values of its new initializers, which the session must be given.
    """
    kind = Int8Kind(plan.kind)
    quantise = _quantise_in_blocks if kind is Int8Kind.BLOCKS else _quantise_each_output
    weights = _Weights(model, path, plan.name_part)

    nodes = []
    tensors: Arrays = {}
    for node in model.graph.node:
        weight = weights.matrix_of(node, kind)
        if weight is None or min(weight.shape) < _SHORTEST_SIDE:
            nodes.append(node)
            continue

        product = _Product(
            input=node.input[0],
            weight=f"{node.input[1]}.int8",
            scales=f"{node.input[1]}.scales",
            output=node.output[0],
        )
        if product.weight not in tensors:
            tensors[product.weight], tensors[product.scales] = quantise(weight)
        if node.op_type == "Conv":
            nodes += _convolution_nodes(kind, product, node)
        else:
            nodes += _product_nodes(kind, product, weight.shape)

    initializers = [
        *(numpy_helper.from_array(value, name) for name, value in _SHARED_CONSTANTS.items()),
        *(_placeholder(name, value) for name, value in tensors.items()),
    ]
    rebuild_for_onnx_runtime(model, nodes, initializers)
    return tensors


class _Weights:
    """The values of a graph's weights that have `name_part` in their names."""

    def __init__(self, model: onnx.ModelProto, path: Path, name_part: str) -> None:
        stored = graph.weights(path)
        self._stored = {name: weight for name, weight in stored.items() if name_part in name}
        self._producers = {name: node for node in model.graph.node for name in node.output}

    def matrix_of(self, node: onnx.NodeProto, kind: Int8Kind) -> NDArray[Any] | None:
        """The node's weight as [inputs, outputs], if it is a node that this kind quantises."""
        if kind in (Int8Kind.ROWS, Int8Kind.BLOCKS):
            return self.value_of(node.input[1]) if node.op_type == "MatMul" else None
        if node.op_type != "Conv" or not Unfolding.of(node):
            return None
        kernel = self.value_of(node.input[1])
        return None if kernel is None else as_matrix(kernel)

    def value_of(self, name: str) -> NDArray[Any] | None:
        """The tensor's value if it is such a weight, perhaps transposed or reshaped, or None."""
        if name in self._stored:
            return self._stored[name].mapped()

        node = self._producers.get(name)
        if node is None or node.op_type not in ("Transpose", "Reshape"):
            return None
        source = self.value_of(node.input[0])
        if source is None:
            return None

        if node.op_type == "Transpose":
            return source.transpose(node.attribute[0].ints)
        shape_constant = self._producers[node.input[1]]
        shape = numpy_helper.to_array(shape_constant.attribute[0].t)
        # In ONNX, a size of 0 keeps that axis as it is.
        return source.reshape([size or source.shape[axis] for axis, size in enumerate(shape)])


def _quantise_each_output(weight: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The weight in 7 bits, and a scale for each output. With 8, AVX2's products can saturate."""
    largest = np.maximum(weight.max(0), -weight.min(0))
    scales = np.maximum(largest / 63, _LEAST_SCALE, dtype=np.float32)
    quantised = np.rint(weight / scales).astype(np.int8)
    return np.ascontiguousarray(quantised), scales


def _quantise_in_blocks(weight: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The weight as unsigned [outputs, blocks, 64] around 128, and a scale for each block."""
    inputs, outputs = weight.shape
    padding = -inputs % _BLOCK_SIZE
    blocks = np.pad(weight.T, ((0, 0), (0, padding))).reshape(outputs, -1, _BLOCK_SIZE)

    scales = np.maximum(np.abs(blocks).max(2) / 127, _LEAST_SCALE, dtype=np.float32)
    quantised = (blocks / scales[..., None] + 128.5).astype(np.uint8)  # the half rounds it
    return np.ascontiguousarray(quantised), np.ascontiguousarray(scales)


def _product_nodes(
    kind: Int8Kind, product: _Product, weight_shape: tuple[int, ...]
) -> list[onnx.NodeProto]:
    if kind is Int8Kind.ROWS:
        return _product_by_rows(product)

    node = make_node(
        "MatMulNBits",
        [product.input, product.weight, product.scales],
        [product.output],
        domain=ONNX_RUNTIME_DOMAIN,
        K=weight_shape[0],
        N=weight_shape[1],
        bits=8,
        block_size=_BLOCK_SIZE,
        accuracy_level=_INT8_ARITHMETIC,
    )
    return [node]


def _product_by_rows(product: _Product) -> list[onnx.NodeProto]:
    """Scales each position to lie within -1 and 1, multiplies in int8, and scales it back."""
    magnitudes, largest, scale, scaled, quantised, result = (
        f"{product.output}.{number}" for number in range(6)
    )
    return [
        make_node("Abs", [product.input], [magnitudes]),
        make_node("ReduceMax", [magnitudes, "int8.axis"], [largest]),
        make_node("Add", [largest, "int8.least"], [scale]),
        make_node("Div", [product.input, scale], [scaled]),
        _round_to_int8(scaled, quantised),
        _multiply_in_int8(product._replace(input=quantised, output=result)),
        make_node("Mul", [result, scale], [product.output]),
    ]


def _convolution_nodes(
    kind: Int8Kind, product: _Product, conv: onnx.NodeProto
) -> list[onnx.NodeProto]:
    sequence, quantised, windows, unbiased, result = (
        f"{product.output}.conv{number}" for number in range(5)
    )
    unfolding = Unfolding.of(conv)
    assert unfolding is not None
    bias = conv.input[2]

    if kind is Int8Kind.UNIT_CONVOLUTIONS:
        nodes = [
            _round_to_int8(sequence, quantised),
            *unfolding.nodes(quantised, windows),
            _multiply_in_int8(product._replace(input=windows, output=result), bias),
        ]
    else:
        nodes = [
            *unfolding.nodes(sequence, windows),
            *_product_by_rows(product._replace(input=windows, output=unbiased)),
            make_node("Add", [unbiased, bias], [result]),
        ]
    return [swap_axes(product.input, sequence), *nodes, swap_axes(result, product.output)]


def _round_to_int8(unit_values: str, quantised: str) -> onnx.NodeProto:
    return make_node("QuantizeLinear", [unit_values, "int8.step", "int8.zero"], [quantised])


def _multiply_in_int8(product: _Product, bias: str = "") -> onnx.NodeProto:
    inputs = [product.input, product.weight, "int8.step", product.scales, "int8.zero"]
    if bias:
        inputs += ["", bias]  # The weights have no zero point.
    return make_node("MatMulIntegerToFloat", inputs, [product.output], domain=ONNX_RUNTIME_DOMAIN)


def _placeholder(name: str, value: NDArray[Any]) -> onnx.TensorProto:
    """An initializer with a shape and a type, whose value is given to the session apart."""
    data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    tensor = onnx.TensorProto(name=name, dims=value.shape, data_type=data_type)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="given")
    return tensor
