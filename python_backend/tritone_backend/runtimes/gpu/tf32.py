"""Switches for TF32, which runs float32 products and convolutions on a GPU's tensor cores.

TensorRT uses it by default, and torch has to be told to.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def allow_tf32() -> None:
    """Turns it on for the whole process, as torch has no narrower switch."""
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.allow_tf32 = True


@contextmanager
def true_float32() -> Iterator[None]:
    """Turns it off for a while."""
    in_products = torch.backends.cuda.matmul.allow_tf32
    in_convolutions = torch.backends.cudnn.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = in_products
        torch.backends.cudnn.allow_tf32 = in_convolutions
