"""Turns checkpoints into bundles. Only `networks`, `export` and `recipe` need torch."""

import tritone_backend  # noqa: F401 (turns ONNX Runtime's telemetry off before anything loads it)
