"""Rewrites attention to a growing cache for ONNX Runtime, so that a step reads only the positions that are filled.

The standard operators read the whole cache and mask most of it. A call of several positions must have one row.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..bundle import STATE
from . import graph

_CONSTANTS = {"attention.flat": [0, 0, -1], "attention.axis": [1], "attention.one": 1}


def read_only_what_is_filled(model: onnx.ModelProto) -> bool:
    """Changes the model, if it is a transformer that takes prompts. The operator needs heads in eights of lanes."""
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in model.graph.input}
    if "count" not in shapes or shapes[STATE + "key0"][3] % 8:
        return False
    _, kv_heads, _, head_dim = shapes[STATE + "key0"]
    scatters = {node.output[0]: node for node in model.graph.node if node.op_type == "TensorScatter"}
    queries = next(w.dims[0] for w in model.graph.initializer if w.name.endswith(("q_proj.weight", "out_proj.weight")))
    make = helper.make_node
    nodes = [
        make("Add", [STATE + "position", "count"], ["attention.ends"]),
        make("Squeeze", ["attention.ends", "attention.axis"], ["attention.lengths"]),
        make("Sub", ["attention.lengths", "attention.one"], ["attention.last"]),
        make("Cast", ["attention.last"], ["attention.last32"], to=TensorProto.INT32),
        make("ReduceMax", ["attention.lengths"], ["attention.longest"], keepdims=0),
        make("Cast", ["attention.longest"], ["attention.longest32"], to=TensorProto.INT32),
    ]
    for node in model.graph.node:
        if node.op_type != "Attention":
            nodes += [node] * (node.op_type != "TensorScatter")
            continue
        (query, *caches, _), (y,) = node.input, node.output
        flat = [f"{y}.{name}" for name in "qkv"]
        for x, name in zip([query, *(scatters[cache].input[1] for cache in caches)], flat, strict=True):
            nodes.append(make("Transpose", [x], [f"{name}.t"], perm=[0, 2, 1, 3]))
            nodes.append(make("Reshape", [f"{name}.t", "attention.flat"], [name]))
        inputs = [*flat, *(scatters[cache].input[0] for cache in caches), "attention.last32", "attention.longest32"]
        heads = {"num_heads": queries // head_dim, "kv_num_heads": kv_heads}
        nodes += [
            make("GroupQueryAttention", inputs, [f"{y}.flat", *caches], None, None, graph.CONTRIBUTED, **heads),
            make("Reshape", [f"{y}.flat", "attention.heads"], [f"{y}.t"]),
            make("Transpose", [f"{y}.t"], [y], perm=[0, 2, 1, 3]),
        ]
    constants = _CONSTANTS | {"attention.heads": [0, 0, -1, head_dim]}
    graph.replace_nodes(model, nodes, [numpy_helper.from_array(np.array(v), name) for name, v in constants.items()])
    return True
