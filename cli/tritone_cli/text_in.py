"""Text from files and pipes, as people really save it."""

import os
import queue
import sys
import threading
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from tritone import InvalidError, _unicode, wire

from .errors import UsageError

_BLOCK = 1 << 14
_KEEP_ALIVE_S = 1.0
decode = partial(_unicode.decode, failure=UsageError)


def given_text(args: Namespace) -> Iterable[str]:
    """A string, or fragments."""
    return read_file(args.file) if args.file else read_stdin() if args.text == "-" else args.text


def read_file(path: Path) -> str:
    text = ""
    with path.open("rb") as file:
        for fragment in decode(iter(partial(file.read, _BLOCK), b""), str(path)):
            if len(text := text + fragment) > wire.MAX_TEXT_CHARS:
                raise InvalidError(wire.TOO_LONG)
    return text


def read_stdin() -> Iterator[str]:
    """Fragments as they come. While none does, an empty one keeps the stream alive."""
    inbox: queue.Queue[str | Exception | None] = queue.Queue(16)

    def pump() -> None:
        try:
            for fragment in decode(
                iter(partial(os.read, sys.stdin.fileno(), _BLOCK), b""), "standard input"
            ):
                inbox.put(fragment)
            inbox.put(None)
        except Exception as error:
            inbox.put(error)

    threading.Thread(target=pump, daemon=True).start()
    while True:
        try:
            item = inbox.get(timeout=_KEEP_ALIVE_S)
        except queue.Empty:
            item = ""
        if item is None:
            return
        if isinstance(item, Exception):
            raise item
        yield item
