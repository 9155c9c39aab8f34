"""Rewrites an ONNX graph for half precision, before TensorRT compiles it.

A change to the graphs that this gives takes a new `tensorrt_cache.ENGINE_VERSION`.
"""

from pathlib import Path

import onnx
from onnx import TensorProto, helper

from tritone_backend.bundles.manifest import CACHE, STATE
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.rewriting import merge_duplicates, set_nodes

_ONNX_TYPES = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
}

# How many of each operator's first inputs go to half precision. All that lies between these
# operators stays in float32: the residual stream, norms, rotations and sampling.
_HALF_INPUTS = {
    "MatMul": 2,
    "Gemm": 3,
    "Conv": 3,
    "ConvTranspose": 3,
    "Attention": 3,
    "TensorScatter": 2,
}
_KV_CACHE_AXES = 4


def lowered(path: Path, precision: str) -> onnx.ModelProto:
    """The graph with its products, its embedding tables and its KV caches in `precision`.

    The weights' files stay as they are, because a compiler folds the casts into the weights.
    """
    model = graph.load(path)
    merge_duplicates(model)

    half_type = _ONNX_TYPES[precision]
    if half_type != TensorProto.FLOAT:
        half_caches = _retype_kv_caches(model.graph, half_type)
        set_nodes(model, _with_casts(model.graph, half_type, half_caches))
    return model


def _retype_kv_caches(onnx_graph: onnx.GraphProto, half_type: int) -> list[str]:
    """Changes the type of those that are read only in half precision, and returns their names."""
    read_in_float32: set[str] = set()
    for node in onnx_graph.node:
        read_in_float32.update(node.input[_HALF_INPUTS.get(node.op_type, 0) :])
    read_in_float32 -= {node.input[0] for node in onnx_graph.node if node.op_type == "Shape"}

    retyped = []
    for value in (*onnx_graph.input, *onnx_graph.output):
        tensor = value.type.tensor_type
        is_state = value.name.startswith((STATE, CACHE))
        is_kv_cache = is_state and len(tensor.shape.dim) == _KV_CACHE_AXES
        if is_kv_cache and value.name not in read_in_float32:
            tensor.elem_type = half_type
            retyped.append(value.name)
    return retyped


def _with_casts(
    onnx_graph: onnx.GraphProto, half_type: int, already_half: list[str]
) -> list[onnx.NodeProto]:
    """The nodes, with a cast to half precision before each product and a cast back after it."""
    float_weights = {
        tensor.name for tensor in onnx_graph.initializer if tensor.data_type == TensorProto.FLOAT
    }
    half_name_of = {name: name for name in already_half}
    nodes = []

    def cast_to_half(name: str) -> str:
        if name not in half_name_of:
            half_name_of[name] = f"{name}.half"
            nodes.append(helper.make_node("Cast", [name], [half_name_of[name]], to=half_type))
        return half_name_of[name]

    for node in onnx_graph.node:
        is_embedding = node.op_type == "Gather" and node.input[0] in float_weights
        half_inputs = 1 if is_embedding else _HALF_INPUTS.get(node.op_type, 0)
        node.input[:half_inputs] = [cast_to_half(name) for name in node.input[:half_inputs]]
        nodes.append(node)

        output = node.output[0]
        if half_inputs and output not in half_name_of:
            half_name_of[output] = f"{output}.half"
            node.output[0] = half_name_of[output]
            nodes.append(helper.make_node("Cast", [node.output[0]], [output], to=TensorProto.FLOAT))
    return nodes
