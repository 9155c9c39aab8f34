"""The part of a start that is the same with Triton and without."""

import socket
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from tritone_backend.launcher.ports import address
from tritone_backend.logs import log, log_as_json

from .config import ServeConfig
from .listeners import Listeners
from .model import build_bundle, check_gpu_budget, choose_hardware, fit_slots


class Startup:
    """A start in progress: its bundle, its final settings, and how long each phase has taken."""

    def __init__(self, config: ServeConfig) -> None:
        """Runs the first phase, which builds or finds the bundle."""
        self._phase_began_at = time.monotonic()
        self._phases_s: dict[str, float] = {}
        self._scheme = "https" if config.access.certificate else "http"

        settings = choose_hardware(config.settings)
        if config.gpu_budget:
            check_gpu_budget(config.gpu_budget, settings)  # A build can take minutes.

        self.bundle = build_bundle(config.model)
        if config.gpu_budget:
            settings = fit_slots(config.gpu_budget, self.bundle, settings)
        self.settings = replace(settings, bundle=str(self.bundle.folder))
        self.end_phase("bundle", time.monotonic())

        if settings.on_gpu:
            print(
                f"tritone: starting {settings.slots} slots on {settings.device} with "
                f"{settings.runtime}. The first start compiles the model, which can take minutes",
                file=sys.stderr,
            )
        log_as_json()

    def end_phase(self, name: str, ended_at: float) -> None:
        self._phases_s[name] = round(ended_at - self._phase_began_at, 3)
        self._phase_began_at = ended_at

    def announce(self, listeners: Listeners, triton_addresses: Sequence[str] = ()) -> None:
        """Ends the last phase, and says on standard output that the server is ready."""
        self.end_phase("gateway", time.monotonic())
        log("ready", bundle=self.bundle.sha256, device=self.settings.device, start_s=self._phases_s)

        addresses = [*triton_addresses, f"gateway {self._scheme}://{_address(listeners.http)}"]
        if listeners.wyoming:
            # It comes before the gateway's, so that the line still ends with that.
            addresses.insert(-1, f"wyoming {_address(listeners.wyoming)}")
        # One write holds the line and its end, so that no line of the log can come between them.
        print(f"Tritone is ready: {', '.join(addresses)}\n", end="", flush=True)


def _address(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return address(host, port)
