"""Qwen3-TTS's files hold projections apart that its network runs as one product. This needs no torch."""

from collections.abc import Callable, Mapping
from typing import TypeVar

_PACKED = {
    "qkv_proj.weight": ("q_proj.weight", "k_proj.weight", "v_proj.weight"),
    "gate_up_proj.weight": ("gate_proj.weight", "up_proj.weight"),
}

T = TypeVar("T")


def packed(tensors: Mapping[str, T], stack: Callable[[list[T]], T]) -> dict[str, T]:
    """With each whole set of projections replaced by `stack` of them, which joins their rows."""
    result = dict(tensors)
    for whole, parts in _PACKED.items():
        layers = [name.removesuffix(parts[0]) for name in tensors if name.endswith(f".{parts[0]}")]
        for layer in layers:
            if all(layer + part in result for part in parts):
                result[layer + whole] = stack([result.pop(layer + part) for part in parts])
    return result
