"""The engine, its runtimes, the Triton adapters and the launcher.

Only `LocalEngine` is public API. To read the code, start in `engine/`.
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .local.engine import LocalEngine

__all__ = ["LocalEngine"]

# Without this, ONNX Runtime reports its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    # A bare install imports this package for its settings, and lacks what the engine needs.
    if name == "LocalEngine":
        from .local.engine import LocalEngine

        return LocalEngine
    raise AttributeError(f"module 'tritone_backend' has no attribute {name!r}")
