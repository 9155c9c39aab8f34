"""Runs a command. A command's own imports wait until it runs: a bare install has only the client."""

import importlib
import os
import signal
import sys

from tritone import TritoneError
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.launcher.binary import LaunchError
from tritone_loadtest.errors import MeasurementError

from .arguments import parser
from .errors import UsageError

_EXTRAS = {
    "locust": "locust",
    "matplotlib": "locust",
    "torch": "build",
    "tensorrt": "tensorrt",
    "tensorrt_rtx": "tensorrt-rtx",
}


def main() -> int:
    args = parser().parse_args()
    for name in ("SIGTERM", "SIGHUP"):  # so that these clean up as Ctrl-C does
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a shell starts background jobs deaf to it
    try:
        importlib.import_module(f".commands.{args.command}", __package__).run(args)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(
            os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
        )  # or the exit flush fails again
        return 141
    except ModuleNotFoundError as error:
        scoring = args.command == "score" or getattr(args, "wer", False)
        extra = "loadtest" if scoring else _EXTRAS.get(error.name or "", "server")
        package = "--no-deps resemblyzer" if error.name == "resemblyzer" else f"'tritone[{extra}]'"
        print(f"tritone: this needs {error.name}: pip install {package}", file=sys.stderr)
        return 1
    except (TritoneError, BundleError, LaunchError, MeasurementError, UsageError, OSError) as error:
        print(f"tritone: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
