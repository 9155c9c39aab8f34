"""Reads an ONNX graph's tensors, and rewrites the graph for half precision."""

import math
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import TensorProto, helper

from tritone_backend.bundles.manifest import CACHE, STATE

CONTRIBUTED = "com.microsoft"  # the domain of ONNX Runtime's own operators
_TYPES = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
}
# How many of each operator's first inputs go to half precision. All that lies between them stays in
# float32: the residual stream, norms, rotations and sampling.
_HALVED = {
    "MatMul": 2,
    "Gemm": 3,
    "Conv": 3,
    "ConvTranspose": 3,
    "Attention": 3,
    "TensorScatter": 2,
}


class Spec(NamedTuple):
    shape: tuple[int, ...]  # of one row
    whole: bool  # int64, not a float


class Weight(NamedTuple):
    shape: tuple[int, ...]
    file: Path
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def load(path: Path) -> onnx.ModelProto:
    return onnx.load(path, load_external_data=False)


def inputs(path: Path, length: int) -> dict[str, Spec]:
    """`length` fixes the one axis beside the batch that can be open: the frames of a chunk, or a prompt's positions."""
    return {
        name: Spec(tuple(size or length for size in spec.shape), spec.whole)
        for name, spec in _open_inputs(path, path.stat().st_mtime_ns).items()
    }


@lru_cache(64)
def _open_inputs(path: Path, _written_at: int) -> dict[str, Spec]:
    """An open axis has the size 0."""
    specs = {}
    for value in load(path).graph.input:
        tensor = value.type.tensor_type
        shape = tuple(dim.dim_value for dim in tensor.shape.dim[1:])
        specs[value.name] = Spec(shape, whole=tensor.elem_type == TensorProto.INT64)
    return specs


def is_open_ended(path: Path) -> bool:
    return inputs(path, 1) != inputs(path, 2)


def weights(path: Path) -> dict[str, Weight]:
    """The float32 tensors that the graph refers to, by parameter name."""
    found = {}
    for tensor in load(path).graph.initializer:
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            found[tensor.name] = Weight(
                tuple(tensor.dims), path.with_name(place["location"]), int(place["offset"])
            )
    return found


def merge_duplicates(model: onnx.ModelProto) -> None:
    """Keeps one of each set of nodes that compute the same.

    Each pass of a depth transformer is traced with its own slices and transposes of the weights. A
    compiler would fold each of those into a copy of the weight.
    """
    outputs = {value.name for value in model.graph.output}
    first: dict[tuple[object, ...], onnx.NodeProto] = {}
    renamed: dict[str, str] = {}
    nodes = []
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        settings = tuple(attribute.SerializeToString() for attribute in node.attribute)
        twin = first.setdefault((node.op_type, tuple(node.input), settings, len(node.output)), node)
        if twin is node or outputs.intersection(node.output):
            nodes.append(node)
        else:
            renamed.update(zip(node.output, twin.output, strict=True))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def replace_nodes(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], initializers: list[TensorProto]
) -> None:
    """For ONNX Runtime. Drops what nothing reads any more, which it would still load."""
    kept, needed = [], {value.name for value in model.graph.output}
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input)
    tensors = [
        tensor for tensor in (*model.graph.initializer, *initializers) if tensor.name in needed
    ]
    for field in ("node", "initializer"):
        model.graph.ClearField(field)
    model.graph.node.extend(reversed(kept))
    model.graph.initializer.extend(tensors)
    if all(opset.domain != CONTRIBUTED for opset in model.opset_import):
        model.opset_import.add(domain=CONTRIBUTED, version=1)


def lowered(path: Path, precision: str) -> onnx.ModelProto:
    """The graph with its products, its embedding tables, and the state that only products read, in `precision`.

    The weights' files stay as they are: a compiler folds the casts into them.
    """
    model, half = load(path), _TYPES[precision]
    merge_duplicates(model)
    if half == TensorProto.FLOAT:
        return model
    graph, nodes = model.graph, []
    tables = {tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    exact = {name for node in graph.node for name in node.input[_HALVED.get(node.op_type, 0) :]}
    exact -= {node.input[0] for node in graph.node if node.op_type == "Shape"}
    halves = {}  # a tensor's name: the name of its half-precision form
    for value in (*graph.input, *graph.output):
        rings = value.name.startswith((STATE, CACHE)) and len(value.type.tensor_type.shape.dim) == 4
        if rings and value.name not in exact:
            value.type.tensor_type.elem_type, halves[value.name] = half, value.name

    def halve(name: str) -> str:
        if name not in halves:
            halves[name] = f"{name}.half"
            nodes.append(helper.make_node("Cast", [name], [halves[name]], to=half))
        return halves[name]

    for node in graph.node:
        is_lookup = node.op_type == "Gather" and node.input[0] in tables
        count = 1 if is_lookup else _HALVED.get(node.op_type, 0)
        node.input[:count] = [halve(name) for name in node.input[:count]]
        nodes.append(node)
        if count and (name := node.output[0]) not in halves:
            node.output[0] = halves[name] = f"{name}.half"
            nodes.append(helper.make_node("Cast", [halves[name]], [name], to=TensorProto.FLOAT))
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model
