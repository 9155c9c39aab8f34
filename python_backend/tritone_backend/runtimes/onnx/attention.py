"""Rewrites attention for ONNX Runtime, so that it reads only the positions of a cache that are filled.

The graphs give each cache a fixed length and mask most of it, which suits a GPU and costs a CPU time.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tritone_backend.bundles.manifest import STATE
from tritone_backend.runtimes import graph

_CONSTANTS = {"attention.flat": [0, 0, -1], "attention.axis": [1], "attention.one": 1}


def grow_depth_caches(model: onnx.ModelProto) -> None:
    """A depth transformer's caches become the keys and values so far, joined, and need no mask."""
    makers = {node.output[0]: node for node in model.graph.node}
    fixed = {name for name, node in makers.items() if node.op_type in ("Where", "Gather")}

    def grow(cache: str) -> None:
        maker = makers[cache]
        if maker.op_type == "Where":
            _, new, earlier = maker.input
            maker.CopyFrom(helper.make_node("Concat", [earlier, new], [cache], axis=2))
            grow(earlier)
        elif maker.op_type == "Gather":  # the first pass
            maker.CopyFrom(helper.make_node("Identity", maker.input[:1], [cache]))

    for node in model.graph.node:
        if node.op_type != "Attention" or node.input[1] not in fixed:
            continue
        query, keys, values, _ = node.input
        is_first = makers[keys].op_type == "Gather"
        grow(keys)
        grow(values)
        node.CopyFrom(
            helper.make_node(
                "Attention", [query, keys, values], node.output, is_causal=int(is_first)
            )
        )
    graph.replace_nodes(model, list(model.graph.node), [])  # without the masks


def read_only_what_is_filled(model: onnx.ModelProto) -> bool:
    """Changes the model, if its caches never wrap. A call of several positions must then have one row.

    The operator needs heads in eights of lanes.
    """
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in model.graph.input
    }
    wraps = any(
        node.op_type == "Mod" and node.input[0] == STATE + "position" for node in model.graph.node
    )
    if "count" not in shapes or wraps or shapes[STATE + "key0"][3] % 8:
        return False
    _, kv_heads, _, head_dim = shapes[STATE + "key0"]
    scatters = {
        node.output[0]: node for node in model.graph.node if node.op_type == "TensorScatter"
    }
    queries = next(
        w.dims[1]
        for w in model.graph.initializer
        if w.name.endswith(("o_proj.weight", "out_proj.weight"))
    )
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
        for x, name in zip(
            [query, *(scatters[cache].input[1] for cache in caches)], flat, strict=True
        ):
            nodes.append(make("Transpose", [x], [f"{name}.t"], perm=[0, 2, 1, 3]))
            nodes.append(make("Reshape", [f"{name}.t", "attention.flat"], [name]))
        inputs = [
            *flat,
            *(scatters[cache].input[0] for cache in caches),
            "attention.last32",
            "attention.longest32",
        ]
        heads = {"num_heads": queries // head_dim, "kv_num_heads": kv_heads}
        nodes += [
            make(
                "GroupQueryAttention",
                inputs,
                [f"{y}.flat", *caches],
                None,
                None,
                graph.CONTRIBUTED,
                **heads,
            ),
            make("Reshape", [f"{y}.flat", "attention.heads"], [f"{y}.t"]),
            make("Transpose", [f"{y}.t"], [y], perm=[0, 2, 1, 3]),
        ]
    constants = _CONSTANTS | {"attention.heads": [0, 0, -1, head_dim]}
    graph.replace_nodes(
        model, nodes, [numpy_helper.from_array(np.array(v), name) for name, v in constants.items()]
    )
    return True
