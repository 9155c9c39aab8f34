"""Runs a command, and turns the failures that a user can put right into one line."""

import os
import sys

from tritone import TritoneError
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.launcher.binary import LaunchError
from tritone_loadtest.errors import MeasurementError
from tritone_serve.config import ConfigError

from .errors import UsageError
from .extras import hint_for_module
from .parser import COMMANDS, build_parser

_EXPECTED_ERRORS = (
    BundleError,
    ConfigError,
    LaunchError,
    MeasurementError,
    OSError,
    TritoneError,
    UsageError,
)

_BROKEN_PIPE = 141  # A shell reports this status for a process that SIGPIPE has ended.


def run_command() -> int:
    args = build_parser().parse_args()
    try:
        COMMANDS[args.command].run(args)
    except BrokenPipeError:
        _discard_standard_output()
        return _BROKEN_PIPE
    except ModuleNotFoundError as error:
        module = error.name or ""
        print(f"tritone: this needs {module}: {hint_for_module(module)}", file=sys.stderr)
        return 1
    except _EXPECTED_ERRORS as error:
        print(f"tritone: {error}", file=sys.stderr)
        return 1
    return 0


def _discard_standard_output() -> None:
    """Python flushes standard output as it exits, which would fail on the broken pipe again."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
