"""The runtimes on torch tensors: TensorRT and torch, and what they share."""
