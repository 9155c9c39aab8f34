"""Joins the projections that Qwen3-TTS's files hold apart, and our network runs as one product.

This needs no torch.
"""

from collections.abc import Callable, Mapping
from typing import TypeVar

_PACKED = {
    "qkv_proj.weight": ("q_proj.weight", "k_proj.weight", "v_proj.weight"),
    "gate_up_proj.weight": ("gate_proj.weight", "up_proj.weight"),
}

T = TypeVar("T")


def packed(tensors: Mapping[str, T], stack: Callable[[list[T]], T]) -> dict[str, T]:
    """Replaces each complete set of projections by `stack` of them, which must join their rows."""
    result = dict(tensors)
    for packed_name, part_names in _PACKED.items():
        for name in tensors:
            if not name.endswith(f".{part_names[0]}"):
                continue

            layer = name.removesuffix(part_names[0])
            names = [layer + part_name for part_name in part_names]
            if all(part in result for part in names):
                parts = [result.pop(part) for part in names]
                result[layer + packed_name] = stack(parts)
    return result
