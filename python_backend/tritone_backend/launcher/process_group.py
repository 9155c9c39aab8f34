"""Runs a child so that neither it nor its descendants outlive this process, however that ends."""

import ctypes
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36

# The janitor leads the group, and waits for the end of its input. That comes when this process
# ends, even by SIGKILL. It then removes the leftovers and kills the whole group.
_JANITOR = 'trap "" HUP TERM; read -r _; for start; do rm -rf -- "$start"*; done; kill -9 0'


@contextmanager
def process_group(
    command: Sequence[str], leftovers: Sequence[Path] = (), **popen_options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs the command in a group of its own, which Ctrl-C does not reach, until the block ends.

    If this process is killed, every path that starts with one of `leftovers` is removed.
    """
    # Orphaned descendants then become our children, so that we can wait for them too.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)

    with _start_janitor(leftovers) as janitor:
        children = [janitor]
        try:
            child = subprocess.Popen(command, process_group=janitor.pid, **popen_options)
            # Ctrl-C can interrupt `poll` just as it has taken this lock. Unless the same thread can
            # take it again, the `wait` that follows would never return.
            child._waitpid_lock = threading.RLock()  # type: ignore[attr-defined]
            children.append(child)
            yield child
        finally:
            _kill_group(janitor.pid, children)


def _start_janitor(leftovers: Sequence[Path]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "tritone-janitor", *leftovers],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        process_group=0,
    )


def _kill_group(group_id: int, children: list[subprocess.Popen[bytes]]) -> None:
    """Kills every process of the group, and waits until all have gone."""
    with suppress(ProcessLookupError):
        os.killpg(group_id, signal.SIGKILL)

    for child in children:
        child.wait()
    with suppress(ChildProcessError):  # This is raised when no descendant is left.
        while True:
            os.waitpid(-group_id, 0)
