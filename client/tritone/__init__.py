"""The Tritone client: text streams in, speech streams out."""

from typing import TYPE_CHECKING, Any

from ._speech import FLUSH, Chunk, Speech, Word
from ._voices import Voice
from .errors import (
    BusyError,
    InternalError,
    InvalidError,
    StreamTimeoutError,
    TritoneError,
    UnavailableError,
)

if TYPE_CHECKING:
    from ._client import AsyncClient, Client

__all__ = [
    "FLUSH",
    "AsyncClient",
    "BusyError",
    "Chunk",
    "Client",
    "InternalError",
    "InvalidError",
    "Speech",
    "StreamTimeoutError",
    "TritoneError",
    "UnavailableError",
    "Voice",
    "Word",
]


def __getattr__(name: str) -> Any:
    # The clients are imported on first use. The server's processes import this package for its
    # errors, and should not have to load gRPC.
    if name in ("Client", "AsyncClient"):
        from . import _client

        return getattr(_client, name)
    raise AttributeError(f"module 'tritone' has no attribute {name!r}")
