"""A server's log: a JSON object on each line of standard error, with none of its callers' text."""

import atexit
import json
import logging
import os
import queue
import threading
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

MAX_WAITING_LINES = (
    10_000  # then lines are dropped: a log that nobody reads must not stop the speech
)
_logger = logging.getLogger("tritone")
_lines: queue.Queue[bytes] = queue.Queue(MAX_WAITING_LINES)


def log(
    event: str, level: int = logging.INFO, error: BaseException | None = None, **fields: Any
) -> None:
    _logger.log(level, event, exc_info=error, extra={"fields": fields})


def log_as_json() -> None:
    """For this process, and its libraries' warnings too."""
    logging.getLogger().addHandler(_Handler())
    _logger.setLevel(logging.INFO)
    threading.Thread(target=_write, daemon=True).start()
    atexit.register(flush)


def is_ours(line: bytes) -> bool:
    return line.startswith(b'{"time"')


def pass_on(line: bytes) -> None:
    """A line of Triton's output, which may be one of ours already."""
    if is_ours(line):
        with suppress(queue.Full):
            _lines.put_nowait(line)
    elif text := line.decode(errors="replace").strip():
        log("triton", logging.WARNING, message=text)


def flush() -> None:
    deadline = time.monotonic() + 0.5
    while _lines.unfinished_tasks and time.monotonic() < deadline:
        time.sleep(0.005)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": at, "level": record.levelname.lower(), "event": record.getMessage().strip()}
        line |= getattr(record, "fields", {})
        if error := record.exc_info and record.exc_info[1]:  # its message could quote a caller
            places = [
                f"{frame.filename}:{frame.lineno}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
            line |= {"error": type(error).__name__, "at": " < ".join(reversed(places[-8:]))}
        pass_on(json.dumps(line).encode() + b"\n")


def _write() -> None:
    while line := _lines.get():
        with suppress(OSError):
            os.write(2, line)
        _lines.task_done()
