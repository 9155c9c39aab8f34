"""The CPU runtime, on ONNX Runtime."""
