"""The cache of compiled TensorRT engines. It needs no torch, so a start that has them all finds that out quickly."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tritone_backend.bundles.cache import entry, locked, read_checked, store_checked
from tritone_backend.bundles.delivery import tensorrt_engines
from tritone_backend.bundles.manifest import Bundle, digest
from tritone_backend.runtimes import graph

from . import plans


class StagePlans(NamedTuple):
    by_operation: dict[str, bytes]
    are_new: bool


def engine_entry(bundle: Bundle, path: Path, gpu: str, *shape: Any) -> Path:
    """An engine fits one kind of GPU, one TensorRT, one graph with its weights, and the code that compiled it."""
    trt = plans.bindings()
    files = sorted({path, *(weight.file for weight in graph.weights(path).values())})
    hashes = [bundle.files[file.name] for file in files]
    compiler = [digest(Path(str(module.__file__))) for module in (graph, plans)]
    key = entry("engines", gpu, trt.__name__, trt.__version__, hashes, compiler, shape)
    return tensorrt_engines.place(bundle, path.name, gpu, key.name)


def stage_entries(
    bundle: Bundle, stage: str, slots: int, gpu: str, precision: str
) -> dict[str, Path]:
    """Where each operation's engine is, or will be."""
    entries = {}
    for operation in bundle.stages[stage]:
        shapes = plans.profiles(bundle, stage, operation, slots)
        entries[operation] = engine_entry(
            bundle, bundle.graph(stage, operation), gpu, shapes, precision
        )
    return entries


@contextmanager
def stage_plans(
    bundle: Bundle, stage: str, slots: int, gpu: str, precision: str
) -> Iterator[StagePlans]:
    """Compiles those that were neither compiled nor pulled before. They are kept only if the block does not raise."""
    entries = stage_entries(bundle, stage, slots, gpu, precision)
    found = _read(entries)
    with ExitStack() as stack:
        if len(found) < len(entries):
            # Builders that share a GPU spoil each other's timings, and can run out of its memory.
            timings = entry("timings", gpu, plans.bindings().__name__, plans.bindings().__version__)
            stack.enter_context(locked(entry("timings", gpu, "the builder")))
            found = _read(entries)  # whoever held the lock may have compiled them
        new = {}
        for operation in sorted(entries.keys() - found.keys()):
            shapes = plans.profiles(bundle, stage, operation, slots)
            plan = plans.compile_graph(bundle.graph(stage, operation), shapes, precision, timings)
            new[operation] = bytes(plan.data)
        yield StagePlans(found | new, are_new=bool(new))
        for operation, data in new.items():
            store_checked(entries[operation], data)


def _read(entries: dict[str, Path]) -> dict[str, bytes]:
    contents = {operation: read_checked(path) for operation, path in entries.items()}
    return {operation: content for operation, content in contents.items() if content is not None}
