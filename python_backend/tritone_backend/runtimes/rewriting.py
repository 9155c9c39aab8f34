"""Edits of an ONNX graph that the runtimes share. Each changes the model that it is given."""

from collections.abc import Iterable, Sequence

import onnx

ONNX_RUNTIME_DOMAIN = "com.microsoft"  # of the operators that only ONNX Runtime has


def merge_duplicates(model: onnx.ModelProto) -> None:
    """Keeps one of each set of nodes that compute the same.

    Each pass of a depth transformer is traced with its own slices and transposes of the weights. A
    compiler would fold each of those into a copy of the weight.

    TensorRT's engines are compiled from the result, so a change to it takes a new
    `tensorrt_cache.ENGINE_VERSION`.
    """
    graph_outputs = {value.name for value in model.graph.output}
    first_to_compute: dict[tuple[object, ...], onnx.NodeProto] = {}
    renamed: dict[str, str] = {}
    kept = []

    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        first = first_to_compute.setdefault(_computation(node), node)
        if first is node or graph_outputs.intersection(node.output):
            kept.append(node)
        else:
            renamed.update(zip(node.output, first.output, strict=True))

    set_nodes(model, kept)


def set_nodes(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> None:
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def rebuild_for_onnx_runtime(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    new_initializers: Sequence[onnx.TensorProto] = (),
) -> None:
    """Gives the model these nodes, which may use ONNX Runtime's own operators.

    Nodes and initializers that no output depends on are dropped, as ONNX Runtime would load them.
    """
    needed = {value.name for value in model.graph.output}
    needed_nodes = []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed_nodes.append(node)
            needed.update(node.input)
    set_nodes(model, reversed(needed_nodes))

    initializers = [*model.graph.initializer, *new_initializers]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(tensor for tensor in initializers if tensor.name in needed)

    domains = {opset.domain for opset in model.opset_import}
    if ONNX_RUNTIME_DOMAIN not in domains:
        model.opset_import.add(domain=ONNX_RUNTIME_DOMAIN, version=1)


def _computation(node: onnx.NodeProto) -> tuple[object, ...]:
    """Equal for two nodes that compute the same."""
    attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
    return node.op_type, tuple(node.input), attributes, len(node.output)
