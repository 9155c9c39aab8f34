"""The access rules as plain values, for a process that has no use for the gateway's libraries."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_BODY_BYTES = 1_000_000  # also of a WebSocket message


@dataclass(frozen=True)
class Rules:
    keys: Sequence[str] = field(repr=False)  # with none, all callers count as one
    origins: Sequence[str]  # other sites whose pages may call
    max_connections: int  # open at once, for each key
    max_requests: int  # a minute, for each key. Each utterance on a socket counts too
    only_local: bool  # it listens on this machine alone


def is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
