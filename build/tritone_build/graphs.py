"""A bundle's graphs and their weights files. Only a graph that is not in the cache needs torch."""

from pathlib import Path

import numpy as np

from tritone_backend.bundles.cache import cached_bytes, entry
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.runtimes import graph as onnx_graph

from .checkpoints.protocol import Config
from .checkpoints.tensors import Weights
from .version import EXPORTER_VERSION


def graph_bytes(config: Config, stage: str, operation: str, weights: Weights) -> bytes:
    """The graph, from the cache or newly exported. Other weights of the same shapes share it."""

    def export_now() -> bytes:
        from .export import export  # needs torch

        return export(config, stage, operation, weights)

    shapes = {name: list(weights[name].shape) for name in sorted(weights)}
    target = entry("graphs", EXPORTER_VERSION, config, stage, operation, shapes)
    return cached_bytes(target, export_now)


def fill_weights(graph: Path, weights: Weights) -> None:
    """Writes the float32 weights file that a graph refers to, one tensor at a time."""
    with graph.with_suffix(".weights").open("wb") as file:
        for name, place in onnx_graph.weights(graph).items():
            if name not in weights or tuple(weights[name].shape) != place.shape:
                raise BundleError(
                    f"the checkpoint has no tensor {name} of shape {list(place.shape)}"
                )
            values = np.ascontiguousarray(weights[name].read(), "<f4")
            file.seek(place.offset)
            file.write(values.data)
