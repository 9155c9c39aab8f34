"""Runs a server until it is told to stop.

This file's own imports are light. The gateway's process is started before the heavy ones, so that
it loads its libraries while this process loads the model and starts Triton.
"""

import sys
from contextlib import closing, suppress

from tritone_backend.launcher.binary import LaunchError, check_triton

from .config import ServeConfig
from .exposure import Exposure, choose_exposure
from .gateway_process import spawn_gateway
from .listeners import Listeners, open_listeners


def serve(config: ServeConfig) -> None:
    """Returns at once on Ctrl-C, and on SIGTERM once the open streams have ended."""
    exposure = choose_exposure(config.access, local=config.local)
    listeners = open_listeners(config, exposure)

    with suppress(KeyboardInterrupt), closing(listeners):
        if config.local or not _has_triton():
            _serve_without_triton(config, exposure, listeners)
        else:
            _serve_with_triton(config, exposure, listeners)


def _serve_with_triton(config: ServeConfig, exposure: Exposure, listeners: Listeners) -> None:
    with spawn_gateway(listeners, config.hung_after_s) as first_gateway:
        from .with_triton import Supervisor

        Supervisor(config, exposure, listeners, first_gateway).run()


def _serve_without_triton(config: ServeConfig, exposure: Exposure, listeners: Listeners) -> None:
    from .local import serve_local

    serve_local(config, exposure.rules, listeners)


def _has_triton() -> bool:
    try:
        check_triton()
    except LaunchError as error:
        print(f"tritone: {error}", file=sys.stderr)
        print("tritone: going on with the gateway alone, and no gRPC", file=sys.stderr)
        return False
    return True
