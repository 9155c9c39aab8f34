"""Runs a server until it is told to stop.

This file's own imports are light. The gateway's process is started before the heavy ones, so that
it loads its libraries while this process loads the model and starts Triton.
"""

import socket
import sys
from contextlib import suppress

from tritone_backend.launcher.binary import LaunchError, check_triton

from .config import ServeConfig
from .exposure import Exposure, choose_exposure, open_gateway_socket
from .gateway_process import spawn_gateway


def serve(config: ServeConfig) -> None:
    """Returns at once on Ctrl-C, and on SIGTERM once the open streams have ended."""
    exposure = choose_exposure(config.access, local=config.local)
    listening = open_gateway_socket(
        exposure.gateway_host, config.access.gateway_port, config.settings.read_timeout_s
    )

    with suppress(KeyboardInterrupt), listening:
        if config.local or not _has_triton():
            _serve_without_triton(config, exposure, listening)
        else:
            _serve_with_triton(config, exposure, listening)


def _serve_with_triton(config: ServeConfig, exposure: Exposure, listening: socket.socket) -> None:
    with spawn_gateway(listening, config.hung_after_s) as first_gateway:
        from .with_triton import Supervisor

        Supervisor(config, exposure, listening, first_gateway).run()


def _serve_without_triton(
    config: ServeConfig, exposure: Exposure, listening: socket.socket
) -> None:
    from .local import serve_local

    serve_local(config, exposure.rules, listening)


def _has_triton() -> bool:
    try:
        check_triton()
    except LaunchError as error:
        print(f"tritone: {error}", file=sys.stderr)
        print("tritone: going on with the gateway alone, and no gRPC", file=sys.stderr)
        return False
    return True
