"""The command's first moments. It imports nothing heavy until Ctrl-C is safe."""

import os
import signal
import sys
from types import FrameType

_INTERRUPTED = 130  # A shell reports this status for a process that SIGINT has ended.


class _Interrupt:
    """A signal handler that raises KeyboardInterrupt, and remembers that it did."""

    has_come = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_come = True
        raise KeyboardInterrupt


def main() -> int:
    interrupt = _Interrupt()
    try:
        _handle_signals(interrupt)
        _replace_closed_streams()

        from .dispatch import run_command

        return run_command()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception:
        if interrupt.has_come:  # A library that was being imported has made it another error.
            return _INTERRUPTED
        raise


def _handle_signals(interrupt: _Interrupt) -> None:
    """SIGTERM and SIGHUP then clean up as Ctrl-C does."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP.
        if number is not None and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)

    # A shell starts its background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, interrupt)


def _replace_closed_streams() -> None:
    """Otherwise the next file to be opened would take a closed stream's descriptor.

    And with no standard error, Python prints errors to standard output, which may carry audio.
    `sys.__stdin__` and `sys.__stdout__` stay None, for the commands that need those streams.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))


if __name__ == "__main__":
    sys.exit(main())
