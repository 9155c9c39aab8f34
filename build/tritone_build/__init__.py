"""Turns checkpoints into bundles. Only the networks, the exporter and the recipe need torch.

A loader in `checkpoints` reads a model's files. `export` traces its `networks` into ONNX graphs,
which hold no weights. `bundler` fills the weights in, and adds the `voices`.
"""

import tritone_backend  # noqa: F401 (turns ONNX Runtime's telemetry off before anything loads it)
