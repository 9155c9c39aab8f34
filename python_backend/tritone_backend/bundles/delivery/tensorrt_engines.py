"""Where compiled engines lie, so that they can be found with no GPU and no TensorRT."""

import hashlib
import re
from pathlib import Path

from tritone_backend.bundles.cache import home
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes.gpu import driver

from . import node


def slug(gpu: str) -> str:
    """The same for the driver's `NVIDIA H100 80GB HBM3` and a node label's `NVIDIA-H100-80GB-HBM3`."""
    return "-".join(re.findall("[a-z0-9]+", gpu.lower()))


def engine_path(bundle: Bundle, graph: str, gpu: str, key: str) -> Path:
    """Where the engine is, pulled or compiled, or else where to compile it to."""
    name = Path("engines", slug(gpu), f"{_prefix(bundle, graph)}-{key}")
    return next(
        (folder / name for folder in _folders(bundle) if (folder / name).exists()), home() / name
    )


def cached(bundle: Bundle) -> dict[str, dict[str, Path]]:
    """The bundle's engines on this machine, by GPU and name."""
    found: dict[str, dict[str, Path]] = {}
    for folder in reversed(_folders(bundle)):
        for graph in (graph for graphs in bundle.stages.values() for graph in graphs.values()):
            for path in folder.glob(f"engines/*/{_prefix(bundle, graph)}-*"):
                if not path.suffix:  # not a lock, or half of one
                    found.setdefault(path.parent.name, {})[path.name] = path
    return found


def gpus_here() -> list[str]:
    """The names that torch gives too, without the seconds that it takes to import."""
    return [gpu.name for gpu in driver.gpus()]


def _folders(bundle: Bundle) -> list[Path]:
    """Those that cannot be evicted meanwhile come first."""
    return [node.entry(bundle.sha256), home(), *node.entries()]


def _prefix(bundle: Bundle, graph: str) -> str:
    """Bundles that differ only in other files, such as voices, share the graph's engines."""
    hashes = [bundle.files.get(name) for name in (graph, Path(graph).with_suffix(".weights").name)]
    return hashlib.sha256(str(hashes).encode()).hexdigest()[:16]
