"""The engine, its runtimes, the Triton adapters and the launcher. Nothing here is public API."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports its use over the network
