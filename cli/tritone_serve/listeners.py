"""The gateway's listening sockets. The supervisor holds them, so they outlast a restart."""

import socket
import sys
from contextlib import suppress
from typing import NamedTuple

from tritone_backend.launcher.ports import PortInUseError, listen

from .config import DEFAULT_GATEWAY_PORT, ServeConfig
from .exposure import Exposure

# The most that the kernel may hold for one caller. Its default of megabytes would hide minutes of
# a slow reader's progress.
_UNSENT_BYTES = 128 * 1024


class Listeners(NamedTuple):
    """The socket for HTTP and WebSockets, and the one for Wyoming if that is on."""

    http: socket.socket
    wyoming: socket.socket | None = None

    @property
    def sockets(self) -> list[socket.socket]:
        return [listening for listening in self if listening is not None]

    def close(self) -> None:
        for listening in self.sockets:
            listening.close()


def open_listeners(config: ServeConfig, exposure: Exposure) -> Listeners:
    access = config.access
    http = _listen_for_http(exposure.gateway_host, access.gateway_port)
    wyoming = None
    if exposure.wyoming_host and access.wyoming_port is not None:
        wyoming = listen(exposure.wyoming_host, access.wyoming_port, "--wyoming-port")

    listeners = Listeners(http, wyoming)
    for listening in listeners.sockets:
        _set_options(listening, config.settings.read_timeout_s)
    return listeners


def _set_options(listening: socket.socket, read_timeout_s: float) -> None:
    """The socket's connections inherit these."""
    options = {
        "TCP_NODELAY": 1,
        "TCP_NOTSENT_LOWAT": _UNSENT_BYTES,
        "TCP_USER_TIMEOUT": int(1000 * read_timeout_s),  # This drops a caller that reads nothing.
    }
    for name, value in options.items():
        with suppress(AttributeError, OSError):  # Not every system has each option.
            listening.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _listen_for_http(host: str, port: int | None) -> socket.socket:
    flag = "--gateway-port"
    if port is not None:
        return listen(host, port, flag)

    try:
        return listen(host, DEFAULT_GATEWAY_PORT, flag)
    except PortInUseError:
        print(
            f"tritone: port {DEFAULT_GATEWAY_PORT} is in use, so the gateway takes a free one",
            file=sys.stderr,
        )
        return listen(host, 0, flag)
