"""Measurements, as a listener would make them."""

import os

os.environ.setdefault(
    "ORT_DISABLE_TELEMETRY", "1"
)  # or ONNX Runtime reports its use over the network
