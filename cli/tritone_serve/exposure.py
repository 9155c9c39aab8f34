"""From `serve`'s flags to who can reach what: the keys, and the addresses of the gateway and of Triton."""

import errno
import os
import socket
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from tritone_cli.errors import UsageError, check_seconds
from tritone_cli.text_in import read_file
from tritone_gateway.rules import Rules, is_local

DEFAULT_PORT = 8080
_LOOPBACK = "127.0.0.1"
_UNSENT_BYTES = (
    1 << 17
)  # in the kernel, whose own megabytes would hide minutes of a slow reader's progress
_UNKEYED = "set TRITONE_API_KEYS or --api-key-file, or give --no-auth if anyone may call"


def exposure(args: Namespace) -> tuple[Rules, socket.socket, str]:
    """The gateway's rules and its listening socket, and the address for Triton's ports."""
    keys, host = _keys(args.api_key_file), args.host
    if args.max_connections < 1 or args.max_requests < 1:
        raise UsageError("--max-connections and --max-requests must be at least 1")
    if not (keys or args.no_auth or is_local(host)):
        if args.gateway_port is not None or args.local:
            raise UsageError(f"the gateway will not listen on {host} with no key: {_UNKEYED}")
        # A command line that does not mention the gateway asks for Triton's ports, and must not open more.
        print(
            f"tritone: the gateway listens on this machine alone. To open it, {_UNKEYED}",
            file=sys.stderr,
        )
        host = _LOOPBACK
    origins = [origin.rstrip("/") for origin in args.allow_origin]
    rules = Rules(keys, origins, args.max_connections, args.max_requests, is_local(host))
    listening = _listen(host, args.gateway_port)
    options = {"TCP_NODELAY": 1, "TCP_NOTSENT_LOWAT": _UNSENT_BYTES}
    options["TCP_USER_TIMEOUT"] = int(
        1000 * check_seconds(args, "read_timeout")
    )  # drops a caller that takes nothing
    for name, value in options.items():  # its connections inherit them
        with suppress(AttributeError, OSError):  # not every system has each
            listening.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return rules, listening, args.triton_host or (_LOOPBACK if keys else args.host)


def _keys(file: Path | None) -> list[str]:
    keys = os.environ.get("TRITONE_API_KEYS", "").replace(",", " ").split()
    if file:
        listed = [line.strip() for line in read_file(file).splitlines()]
        keys += (listed := [line for line in listed if line and not line.startswith("#")])
        if not listed:
            raise UsageError(f"{file} holds no key: write one on each line")
    if not all(key.isascii() and key.isprintable() and " " not in key for key in keys):
        raise UsageError(
            "an API key must be printable ASCII with no spaces, so that a header can carry it"
        )
    return keys


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except (OSError, OverflowError) as error:
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        if not taken or port is not None:
            why = "it is already in use" if taken else error
            raise UsageError(
                f"cannot listen on port {port or DEFAULT_PORT} of {host} (--gateway-port): {why}"
            ) from None
        print(
            f"tritone: port {DEFAULT_PORT} is in use, so the gateway takes a free one",
            file=sys.stderr,
        )
        return _listen(host, 0)
