"""The access rules as plain values, so that the supervisor can hold them without FastAPI."""

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_BODY_BYTES = 1_000_000  # This limits a WebSocket message too.

# A caller has this long to send a header, and as long for a body, plus a second for every so many
# bytes of it that have come.
REQUEST_TIMEOUT_S = 20
LEAST_BODY_BYTES_PER_S = 10_000


@dataclass(frozen=True)
class Rules:
    """Who may call the gateway, and how much.

    Attributes:
        keys: The API keys, each with its label. With none, anyone may call, and all callers share
            one set of limits.
        origins: The other sites whose pages may call.
        max_connections: How many connections each key may have open at once.
        max_requests: How many requests each key may make in a minute. Each turn on a socket counts.
        only_local: Whether the gateway listens on this machine alone.
    """

    keys: Mapping[str, str] = field(repr=False)
    origins: Sequence[str]
    max_connections: int
    max_requests: int
    only_local: bool


class Certificate(NamedTuple):
    """The PEM files with which the gateway serves TLS. The first may hold the key too."""

    chain_file: str
    key_file: str | None


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
