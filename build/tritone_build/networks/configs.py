"""Makes typed configs from JSON. This needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")

Shapes = Mapping[str, Sequence[int]]
"""The shape of each of a checkpoint's tensors, for the sizes that its config does not give."""


def from_json(config_class: type[T], values: Mapping[str, Any], **overrides: Any) -> T:
    """Fills a dataclass from the values of the same names, and ignores all others.

    It raises TypeError if a field without a default has no value.
    """
    arguments = {}
    for field in fields(config_class):  # type: ignore[arg-type]
        if field.name in values:
            arguments[field.name] = values[field.name]
    arguments.update(overrides)
    return config_class(**arguments)
