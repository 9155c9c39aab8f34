"""Decides who can reach what: the gateway's address and rules, and the address of Triton."""

import socket
import sys
from contextlib import suppress
from dataclasses import dataclass

from tritone_backend.launcher.ports import PortInUseError, listen
from tritone_gateway.rules import Rules, is_local

from .config import DEFAULT_GATEWAY_PORT, AccessConfig, ConfigError

_LOOPBACK = "127.0.0.1"
_HOW_TO_OPEN = "set TRITONE_API_KEYS or --api-key-file, or give --no-auth if anyone may call"

# The most that the kernel may hold for one caller. Its default of megabytes would hide minutes of
# a slow reader's progress.
_UNSENT_BYTES = 128 * 1024


@dataclass(frozen=True)
class Exposure:
    """The addresses to bind, and the rules that the gateway holds its callers to."""

    gateway_host: str
    triton_host: str
    rules: Rules


def choose_exposure(access: AccessConfig, *, local: bool) -> Exposure:
    """Raises ConfigError if the gateway would be open to anyone, and nobody has said that it may.

    `local` says that the gateway was asked for alone, with no Triton.
    """
    _check(access)
    gateway_host = _gateway_host(access, local)
    origins = [origin.rstrip("/") for origin in access.allowed_origins]
    rules = Rules(
        keys=access.keys,
        origins=origins,
        max_connections=access.max_connections,
        max_requests=access.max_requests_per_minute,
        only_local=is_local(gateway_host),
    )
    return Exposure(gateway_host, _triton_host(access), rules)


def open_gateway_socket(host: str, port: int | None, read_timeout_s: float) -> socket.socket:
    """The gateway's listening socket. Its connections inherit the options that are set here."""
    listening = _listen(host, port)
    options = {
        "TCP_NODELAY": 1,
        "TCP_NOTSENT_LOWAT": _UNSENT_BYTES,
        "TCP_USER_TIMEOUT": int(1000 * read_timeout_s),  # This drops a caller that reads nothing.
    }
    for name, value in options.items():
        with suppress(AttributeError, OSError):  # Not every system has each option.
            listening.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return listening


def _check(access: AccessConfig) -> None:
    for key in access.keys:
        if not key.isascii() or not key.isprintable() or " " in key:
            raise ConfigError(
                "an API key must be printable ASCII with no spaces, so that a header can carry it"
            )
    if access.max_connections < 1 or access.max_requests_per_minute < 1:
        raise ConfigError("--max-connections and --max-requests must be at least 1")


def _gateway_host(access: AccessConfig, local: bool) -> str:
    if access.keys or access.no_auth or is_local(access.host):
        return access.host

    asked_for_gateway = access.gateway_port is not None or local
    if asked_for_gateway:
        raise ConfigError(
            f"the gateway will not listen on {access.host} with no key: {_HOW_TO_OPEN}"
        )

    # A command line that does not mention the gateway asks for Triton's ports, and for no more.
    print(
        f"tritone: the gateway listens on this machine alone. To open it, {_HOW_TO_OPEN}",
        file=sys.stderr,
    )
    return _LOOPBACK


def _triton_host(access: AccessConfig) -> str:
    if access.triton_host:
        return access.triton_host
    if access.keys:
        return _LOOPBACK  # Triton asks for no key, so its ports would be a way round them.
    return access.host


def _listen(host: str, port: int | None) -> socket.socket:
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
