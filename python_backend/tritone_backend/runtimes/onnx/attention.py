"""Rewrites attention for ONNX Runtime, so that it reads only the filled positions of a KV cache.

The graphs give each cache a fixed length and mask most of it. That suits a GPU, but a CPU spends
time on every masked position.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from tritone_backend.bundles.manifest import STATE
from tritone_backend.runtimes.rewriting import ONNX_RUNTIME_DOMAIN, rebuild_for_onnx_runtime

_POSITION = STATE + "position"
_FIRST_KEYS = STATE + "key0"
_HEAD_SIZE_MULTIPLE = 8  # GroupQueryAttention takes no other size of head
_SWAP_HEADS_AND_POSITIONS = [0, 2, 1, 3]

NodesByOutput = dict[str, onnx.NodeProto]


class _Heads(NamedTuple):
    """The heads of a transformer's attention, which are the same in every layer."""

    query_count: int
    kv_count: int
    size: int


def grow_depth_caches(model: onnx.ModelProto) -> None:
    """Makes a depth transformer's caches hold only the passes so far, so that they need no mask.

    As traced, the first pass fills a cache of the full length with a Gather, and each later pass
    writes its entry with a Where.
    """
    producers = {node.output[0]: node for node in model.graph.node}
    depth_caches = {name for name, node in producers.items() if node.op_type in ("Where", "Gather")}

    for node in model.graph.node:
        if node.op_type != "Attention" or node.input[1] not in depth_caches:
            continue
        query, keys, values, _mask = node.input
        is_first_pass = producers[keys].op_type == "Gather"
        _grow_cache(keys, producers)
        _grow_cache(values, producers)
        unmasked = make_node(
            "Attention", [query, keys, values], node.output, is_causal=int(is_first_pass)
        )
        node.CopyFrom(unmasked)

    rebuild_for_onnx_runtime(model, list(model.graph.node))  # this drops the masks


def _grow_cache(cache: str, producers: NodesByOutput) -> None:
    """Makes this cache, and those that it was made from, a concatenation of their entries."""
    producer = producers[cache]
    if producer.op_type == "Where":
        _condition, new_entry, earlier_cache = producer.input
        producer.CopyFrom(make_node("Concat", [earlier_cache, new_entry], [cache], axis=2))
        _grow_cache(earlier_cache, producers)
    elif producer.op_type == "Gather":
        producer.CopyFrom(make_node("Identity", producer.input[:1], [cache]))


def read_only_filled_positions(model: onnx.ModelProto) -> bool:
    """Replaces a temporal stage's masked attention with GroupQueryAttention, where that can be.

    Returns whether it did. If so, a call of several positions must have only one row.
    """
    if not _suits_group_query_attention(model):
        return False

    heads = _heads_of(model)
    scatters = {
        node.output[0]: node for node in model.graph.node if node.op_type == "TensorScatter"
    }
    nodes = _filled_length_nodes()
    for node in model.graph.node:
        if node.op_type == "Attention":
            nodes += _group_query_attention(node, scatters, heads)
        elif node.op_type != "TensorScatter":  # the new operator writes the caches itself
            nodes.append(node)

    constants = {
        "attention.flat": [0, 0, -1],
        "attention.axis": [1],
        "attention.one": 1,
        "attention.heads": [0, 0, -1, heads.size],
    }
    tensors = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    rebuild_for_onnx_runtime(model, nodes, tensors)
    return True


def _suits_group_query_attention(model: onnx.ModelProto) -> bool:
    """The graph must count its positions, and its caches must never wrap round."""
    if not any(value.name == "count" for value in model.graph.input):
        return False
    if any(node.op_type == "Mod" and node.input[0] == _POSITION for node in model.graph.node):
        return False
    if not any(value.name == _FIRST_KEYS for value in model.graph.input):
        return False  # It reads whole passages, and has no cache.
    head_size = _input_shape(model, _FIRST_KEYS)[3]
    return head_size % _HEAD_SIZE_MULTIPLE == 0


def _input_shape(model: onnx.ModelProto, name: str) -> list[int]:
    inputs = {value.name: value for value in model.graph.input}
    return [dim.dim_value for dim in inputs[name].type.tensor_type.shape.dim]


def _heads_of(model: onnx.ModelProto) -> _Heads:
    _rows, kv_count, _positions, size = _input_shape(model, _FIRST_KEYS)
    output_projections = [
        weight
        for weight in model.graph.initializer
        if weight.name.endswith(("o_proj.weight", "out_proj.weight"))
    ]
    query_width = output_projections[0].dims[1]
    return _Heads(query_width // size, kv_count, size)


def _filled_length_nodes() -> list[onnx.NodeProto]:
    """They compute each row's last filled position after this call, and the longest row."""
    return [
        make_node("Add", [_POSITION, "count"], ["attention.ends"]),
        make_node("Squeeze", ["attention.ends", "attention.axis"], ["attention.lengths"]),
        make_node("Sub", ["attention.lengths", "attention.one"], ["attention.last"]),
        make_node("Cast", ["attention.last"], ["attention.last32"], to=TensorProto.INT32),
        make_node("ReduceMax", ["attention.lengths"], ["attention.longest"], keepdims=0),
        make_node("Cast", ["attention.longest"], ["attention.longest32"], to=TensorProto.INT32),
    ]


def _group_query_attention(
    attention: onnx.NodeProto, scatters: NodesByOutput, heads: _Heads
) -> list[onnx.NodeProto]:
    """The nodes that replace one Attention, and the two scatters that write its caches."""
    query, key_cache, value_cache, _mask = attention.input
    (output,) = attention.output
    past_keys, new_keys = scatters[key_cache].input[:2]
    past_values, new_values = scatters[value_cache].input[:2]

    flat_query = f"{output}.q"
    flat_keys = f"{output}.k"
    flat_values = f"{output}.v"
    flat_output = f"{output}.flat"
    fused = make_node(
        "GroupQueryAttention",
        inputs=[
            flat_query,
            flat_keys,
            flat_values,
            past_keys,
            past_values,
            "attention.last32",
            "attention.longest32",
        ],
        outputs=[flat_output, key_cache, value_cache],
        domain=ONNX_RUNTIME_DOMAIN,
        num_heads=heads.query_count,
        kv_num_heads=heads.kv_count,
    )
    return [
        *_join_heads(query, flat_query),
        *_join_heads(new_keys, flat_keys),
        *_join_heads(new_values, flat_values),
        fused,
        *_split_heads(flat_output, output),
    ]


def _join_heads(source: str, result: str) -> list[onnx.NodeProto]:
    """From [rows, heads, positions, head size] to [rows, positions, width]."""
    return [
        make_node("Transpose", [source], [f"{result}.t"], perm=_SWAP_HEADS_AND_POSITIONS),
        make_node("Reshape", [f"{result}.t", "attention.flat"], [result]),
    ]


def _split_heads(source: str, result: str) -> list[onnx.NodeProto]:
    """From [rows, positions, width] to [rows, heads, positions, head size]."""
    return [
        make_node("Reshape", [source, "attention.heads"], [f"{result}.t"]),
        make_node("Transpose", [f"{result}.t"], [result], perm=_SWAP_HEADS_AND_POSITIONS),
    ]
