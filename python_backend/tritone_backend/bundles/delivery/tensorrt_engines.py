"""Where compiled TensorRT engines lie. It finds them with no GPU and no TensorRT.

An engine's path is engines/GPU/GRAPH-KEY, either in TRITONE_HOME or in a pulled bundle's entry.
"""

import hashlib
import re
from collections import defaultdict
from pathlib import Path

from tritone_backend.bundles.cache import home
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes.gpu import driver

from . import node


def gpu_slug(gpu: str) -> str:
    """A GPU's name as a folder's.

    It is the same for the driver's `NVIDIA H100 80GB HBM3` and a node's `NVIDIA-H100-80GB-HBM3`.
    """
    return "-".join(re.findall("[a-z0-9]+", gpu.lower()))


def gpus_here() -> list[str]:
    """The names that torch gives this machine's GPUs, without the seconds of importing torch."""
    return [gpu.name for gpu in driver.gpus()]


def engine_path(bundle: Bundle, graph: str, gpu: str, key: str) -> Path:
    """Where the engine is, whether pulled or compiled, or else where to compile it to."""
    relative = Path("engines", gpu_slug(gpu), f"{_graph_id(bundle, graph)}-{key}")
    for folder in _search_folders(bundle):
        if (folder / relative).exists():
            return folder / relative
    return home() / relative


def cached_engines(bundle: Bundle) -> dict[str, dict[str, Path]]:
    """The bundle's engines on this machine, by the GPU's slug and then by the file's name."""
    patterns = []
    for graphs in bundle.stages.values():
        patterns += [f"engines/*/{_graph_id(bundle, graph)}-*" for graph in graphs.values()]

    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for folder in _search_folders(bundle):
        for pattern in patterns:
            for path in folder.glob(pattern):
                if not path.suffix:  # a lock has one, and so does an unfinished engine
                    found[path.parent.name].setdefault(path.name, path)
    return dict(found)


def _search_folders(bundle: Bundle) -> list[Path]:
    """Those that cannot be evicted while the bundle is in use come first."""
    return [node.entry(bundle.sha256), home(), *node.entries()]


def _graph_id(bundle: Bundle, graph: str) -> str:
    """Names a graph and its weights, so bundles that differ only in voices share their engines."""
    weights = Path(graph).with_suffix(".weights").name
    hashes = [bundle.files.get(graph), bundle.files.get(weights)]
    return hashlib.sha256(str(hashes).encode()).hexdigest()[:16]
