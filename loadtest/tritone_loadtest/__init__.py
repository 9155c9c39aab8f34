"""Load tests, the soak and scoring, which measure a server as a listener would."""

import os

# Without this, ONNX Runtime reports its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
