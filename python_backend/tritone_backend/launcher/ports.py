"""Listening sockets, and the addresses at which callers on this machine reach them."""

import errno
import socket
from contextlib import ExitStack

from .binary import LaunchError

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class PortInUseError(LaunchError):
    """Something else already listens on a port."""


def listen(host: str, port: int, flag: str) -> socket.socket:
    """A listening socket. Port 0 takes a free one. An error names `flag`, which sets the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        failure = f"cannot listen on port {port} of {host} ({flag})"
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise PortInUseError(f"{failure}: it is already in use") from error
        raise LaunchError(f"{failure}: {error}") from error


def claim_ports(host: str, ports: dict[str, int]) -> dict[str, int]:
    """Checks that each protocol's port is free, and chooses a free one for each 0."""
    claimed = {}
    with ExitStack() as held:  # All are held at once, so that no two get the same port.
        for protocol, port in ports.items():
            listening = held.enter_context(listen(host, port, f"--{protocol}-port"))
            claimed[protocol] = listening.getsockname()[1]
    return claimed


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((_reachable(host), port), timeout=1).close()
    except OSError:
        return False
    return True


def address(host: str, port: int) -> str:
    """Where a caller on this machine reaches a server that is bound to this host and port."""
    return f"{bracket_ipv6(_reachable(host))}:{port}"


def bracket_ipv6(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _reachable(host: str) -> str:
    return _LOOPBACK_OF_WILDCARD.get(host, host)
