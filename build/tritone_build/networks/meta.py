"""Makes networks whose parameters have shapes and no values, on torch's meta device.

There torch computes random values and arithmetic in Python, and the first use of either imports its
whole compiler. That takes over a second, which is longer than most exports, so it is avoided.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _NoRandomValues(TorchFunctionMode):
    """Skips the drawing of initial values, which the meta device would drop anyway."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.nn.init.normal_:
            return kwargs["tensor"]
        if function in (torch.rand, torch.randn):
            return torch.empty(*args, **kwargs)
        return function(*args, **kwargs)


@contextmanager
def without_weights() -> Iterator[None]:
    """A network that is made inside this takes no memory, and must then be given its weights."""
    with torch.device("meta"), _NoRandomValues():
        yield
