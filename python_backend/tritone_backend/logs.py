"""A server's log: a JSON object on each line of standard error, with none of its callers' text.

Logging never blocks. Lines wait in a queue for a thread that writes them, and are dropped when the
queue is full, because a log that nobody reads must not stop the speech.
"""

import atexit
import json
import logging
import os
import queue
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from typing import Any

MAX_WAITING_LINES = 10_000
_FLUSH_TIMEOUT_S = 0.5
_MAX_TRACEBACK_FRAMES = 8
_STDERR = 2

_logger = logging.getLogger("tritone")
_waiting: queue.Queue[logging.LogRecord] = queue.Queue(MAX_WAITING_LINES)


def log(
    event: str, level: int = logging.INFO, error: BaseException | None = None, **fields: Any
) -> None:
    _logger.log(level, event, exc_info=error, extra={"fields": fields})


def log_as_json() -> None:
    """Starts to write this process's log, with its libraries' warnings."""
    handler = _DroppingHandler(_waiting)
    handler.setFormatter(_JsonFormatter())
    logging.getLogger().addHandler(handler)
    _logger.setLevel(logging.INFO)

    _StderrListener(_waiting).start()
    atexit.register(flush)


def is_ours(line: bytes) -> bool:
    """Whether a line of Triton's output was logged by one of our models."""
    return line.startswith(b'{"time"')


def pass_on(line: bytes) -> None:
    """Logs a line of Triton's output. One that is ours already goes on as it is."""
    text = line.decode(errors="replace").strip()
    if is_ours(line):
        _enqueue(logging.makeLogRecord({"msg": text}))
    elif text:
        log("triton", logging.WARNING, message=text)


def flush() -> None:
    """Waits a moment for the queue to be written. `QueueListener.stop` could wait for ever."""
    deadline = time.monotonic() + _FLUSH_TIMEOUT_S
    while _waiting.unfinished_tasks and time.monotonic() < deadline:
        time.sleep(0.005)


def _enqueue(record: logging.LogRecord) -> None:
    with suppress(queue.Full):
        _waiting.put_nowait(record)


class _JsonFormatter(logging.Formatter):
    """A formatter that makes a record into one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        created = datetime.fromtimestamp(record.created, UTC)
        line = {
            "time": created.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
        }
        line.update(getattr(record, "fields", {}))

        # An error's message could quote a caller, so only its type and its place are logged.
        error = record.exc_info[1] if record.exc_info else None
        if error:
            line["error"] = type(error).__name__
            line["at"] = _where_raised(error)
        return json.dumps(line)


def _where_raised(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-_MAX_TRACEBACK_FRAMES:]
    return " < ".join(f"{frame.filename}:{frame.lineno}" for frame in reversed(frames))


class _DroppingHandler(QueueHandler):
    """A queue handler that drops a record in silence. Its base would report that, and so block."""

    def enqueue(self, record: logging.LogRecord) -> None:
        _enqueue(record)


class _StderrListener(QueueListener):
    """A queue listener that writes straight to standard error.

    A `StreamHandler` holds locks while it writes, so an unread pipe would stop the process exiting.
    """

    def handle(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            os.write(_STDERR, f"{record.msg}\n".encode())
