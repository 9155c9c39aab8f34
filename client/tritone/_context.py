"""What the server is told about a stream, beside its options.

It travels as parameters of the stream's first request, which an older server ignores.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

_MAX_CHARS = 256


@dataclass(frozen=True)
class StreamContext:
    """Who asks for a stream, and how it may be treated. docs/protocol.md describes each field."""

    request_id: str = ""
    key_label: str = ""
    connection: str = ""
    gives_way: bool = False
    can_retry: bool = False
    voice_if_known: str = ""
    language_if_spoken: str = ""
    word_ends: bool = False

    def parameters(self) -> dict[str, str | bool]:
        """Only the fields that are set."""
        return {name: value for name, value in vars(self).items() if value}

    @classmethod
    def from_parameters(cls, parameters: dict[str, Any]) -> Self:
        """A value of the wrong type is ignored, and a long one is cut."""
        values = {}
        for field in fields(cls):
            value = parameters.get(field.name)
            if isinstance(value, type(field.default)):
                values[field.name] = value[:_MAX_CHARS] if isinstance(value, str) else value
        return cls(**values)  # type: ignore[arg-type]
