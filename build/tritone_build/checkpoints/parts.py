"""Former names."""

from .mimi import MIMI  # noqa: F401  # ALIAS
from .protocol import Voice  # noqa: F401  # ALIAS
from .tensors import Stored, Weights, read_safetensors  # noqa: F401  # ALIAS
