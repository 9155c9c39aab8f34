"""TF32: float32 products and convolutions on the tensor cores. TensorRT uses it by default, and torch is told to."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def allow_tf32() -> None:
    """For the whole process, as torch has no narrower switch."""
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.allow_tf32 = True


@contextmanager
def true_float32() -> Iterator[None]:
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before
