"""Runs a part in a process of its own, so that one which dies or hangs does not stop the next."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from tritone_backend.launcher.process_group import process_group

from . import news
from .news import News, Status
from .plan import Part

TIME_LIMIT_S = 480
_KEPT_LOG_LINES = 30


def run_part(part: Part, device: str, tiny: bool) -> Iterator[News]:
    """Yields what the part finds, as it comes. The last of it has the part's status."""
    started = time.monotonic()
    status = None
    last_log_lines: deque[str] = deque(maxlen=_KEPT_LOG_LINES)

    with _output_of(part, device, tiny) as output:
        for raw_line in output:
            line = raw_line.decode(errors="replace")
            found = news.parse(line)
            if found is None:
                last_log_lines.append(line)
            elif "status" in found:
                status = found["status"]
                break
            else:
                yield found

    seconds = round(time.monotonic() - started, 1)
    if status is None:
        status = Status.FAILED
        if seconds >= TIME_LIMIT_S:
            why = f"it was stopped after {TIME_LIMIT_S} s"
        else:
            why = "its process died"
        yield {"errors": {"the part": why + "\n" + "".join(last_log_lines)}}

    yield {"status": status, "seconds": seconds}


@contextmanager
def _output_of(part: Part, device: str, tiny: bool) -> Iterator[IO[bytes]]:
    """The part's process is killed at the time limit, or when the block ends."""
    size = "tiny" if tiny else "published"
    command = [sys.executable, "-P", "-m", f"{__package__}.part", *part, device, size]

    with process_group(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout
        group = os.getpgid(process.pid)
        time_limit = threading.Timer(TIME_LIMIT_S, os.killpg, [group, signal.SIGKILL])
        time_limit.daemon = True
        time_limit.start()
        try:
            yield process.stdout
        finally:
            time_limit.cancel()
