"""The cache of compiled TensorRT engines.

It needs no torch, so a start that has all of its engines finds that out quickly.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tritone_backend.bundles.cache import entry, locked, read_checked, store_checked
from tritone_backend.bundles.delivery import tensorrt_engines
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes import graph
from tritone_backend.shapes import Shape

from . import plans

ENGINE_VERSION = 1
"""The version of how a graph becomes an engine. It is part of every engine's key.

Raise it when the same graph and shapes would compile to another engine, or be bound in another way:
after a change to `lowering`, to `rewriting.merge_duplicates`, or to what `plans` tells the builder.
Engines of other versions, cached or pushed, are then passed over and compiled again.
"""


class StagePlans(NamedTuple):
    """A stage's serialised engines."""

    by_operation: dict[str, bytes]
    are_new: bool  # whether any was compiled just now, and so has not been checked


def engine_path(
    bundle: Bundle, graph_path: Path, gpu: str, call_shapes: Sequence[Shape], precision: str
) -> Path:
    """Where a graph's engine is, or will be.

    An engine fits only one kind of GPU, one TensorRT, one graph with its weights, one list of
    shapes, one precision and one ENGINE_VERSION. All of those are in its name.
    """
    trt = plans.bindings()
    weights_files = {weight.file for weight in graph.weights(graph_path).values()}
    hashes = [bundle.files[file.name] for file in sorted({graph_path, *weights_files})]
    key = entry(
        "engines",
        ENGINE_VERSION,
        gpu,
        trt.__name__,
        trt.__version__,
        hashes,
        call_shapes,
        precision,
    )
    return tensorrt_engines.engine_path(bundle, graph_path.name, gpu, key.name)


def stage_engine_paths(
    bundle: Bundle, stage: str, slots: int, gpu: str, precision: str
) -> dict[str, Path]:
    """Where each operation's engine is, or will be."""
    paths = {}
    for operation in bundle.stages[stage]:
        call_shapes = plans.profiles(bundle, stage, operation, slots)
        graph_path = bundle.graph(stage, operation)
        paths[operation] = engine_path(bundle, graph_path, gpu, call_shapes, precision)
    return paths


@contextmanager
def stage_plans(
    bundle: Bundle, stage: str, slots: int, gpu: str, precision: str
) -> Iterator[StagePlans]:
    """Gives a stage's plans, and compiles those that were neither compiled nor pulled before.

    The new ones are kept only if the `with` block does not raise, so that it can check them.
    """
    paths = stage_engine_paths(bundle, stage, slots, gpu, precision)
    cached = _read_plans(paths)

    with ExitStack() as stack:
        if len(cached) < len(paths):
            # Builders that share a GPU spoil each other's timings, and can run out of its memory.
            stack.enter_context(locked(entry("timings", gpu, "the builder")))
            cached = _read_plans(paths)  # whoever held the lock may have compiled them

        new = {}
        for operation in sorted(paths.keys() - cached.keys()):
            call_shapes = plans.profiles(bundle, stage, operation, slots)
            graph_path = bundle.graph(stage, operation)
            plan = plans.compile_graph(graph_path, call_shapes, precision, _timings_path(gpu))
            new[operation] = bytes(plan.data)

        yield StagePlans(cached | new, are_new=bool(new))

        for operation, data in new.items():
            store_checked(paths[operation], data)


def _timings_path(gpu: str) -> Path:
    trt = plans.bindings()
    return entry("timings", gpu, trt.__name__, trt.__version__)


def _read_plans(paths: dict[str, Path]) -> dict[str, bytes]:
    """Those that are there and undamaged."""
    found = {}
    for operation, path in paths.items():
        content = read_checked(path)
        if content is not None:
            found[operation] = content
    return found
