"""A child with all its descendants, of which nothing outlives this process, however that ends."""

import ctypes
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36
# It leads the group. Its input ends when this process does, also by SIGKILL.
_JANITOR = 'trap "" HUP TERM; read -r _; for start; do rm -rf -- "$start"*; done; kill -9 0'


@contextmanager
def process_group(
    command: Sequence[str], leftovers: Sequence[Path] = (), **settings: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Ctrl-C does not reach it. If this process is killed, what starts with one of `leftovers` is removed."""
    ctypes.CDLL(None).prctl(
        _PR_SET_CHILD_SUBREAPER, 1
    )  # so that we can wait for the descendants too
    quiet: Any = {
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
        "env": {"PATH": os.defpath},
    }
    arguments = ["/bin/sh", "-c", _JANITOR, "tritone-janitor", *map(str, leftovers)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, process_group=0, **quiet) as janitor:
        started = [janitor]
        try:
            started.append(subprocess.Popen(command, process_group=janitor.pid, **settings))
            yield started[-1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(janitor.pid, signal.SIGKILL)
            for process in started:
                process.wait()
            with suppress(ChildProcessError):
                while True:
                    os.waitpid(-janitor.pid, 0)
