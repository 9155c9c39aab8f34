"""Reads text from a file or from standard input, in UTF-8, UTF-16 or UTF-32."""

import codecs
import json
import os
import queue
import sys
import threading
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from tritone import InvalidError, wire

from .errors import UsageError

_BLOCK_BYTES = 16 * 1024
_ENCODING_BYTES = 4  # The encoding shows in this many bytes at the start.
_QUEUED_FRAGMENTS = 16
_KEEP_ALIVE_S = 1.0

# The reader of standard input sends fragments of text, and then None for the end, or its error.
_Inbox = queue.Queue[str | Exception | None]


def given_text(args: Namespace) -> Iterable[str]:
    """The text on a command line: a string, or the fragments of standard input."""
    if args.file:
        return read_file(args.file)
    if args.text == "-":
        if sys.__stdin__ is None:
            raise UsageError("standard input is closed, so - has no text to read")
        return read_stdin()
    return args.text


def read_file(
    path: Path, max_chars: int = wire.MAX_TEXT_CHARS, too_long: str = wire.TOO_LONG
) -> str:
    """Stops reading once the text is too long, so a huge or endless file does no harm."""
    text = ""
    with path.open("rb") as file:
        for fragment in decode(_blocks(file.fileno()), str(path)):
            text += fragment
            if len(text) > max_chars:
                raise InvalidError(too_long)
    return text


def read_stdin() -> Iterator[str]:
    """Yields fragments as they come. While none does, an empty one keeps the stream alive."""
    inbox = _Inbox(_QUEUED_FRAGMENTS)
    threading.Thread(target=_read_stdin_into, args=[inbox], daemon=True).start()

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


def decode(blocks: Iterator[bytes], name: str) -> Iterator[str]:
    """Yields the text of each block as it comes. An error calls the source by `name`."""
    head = b""
    for block in blocks:
        head += block
        if len(head) >= _ENCODING_BYTES:
            break

    try:
        for text in codecs.iterdecode(chain([head], blocks), json.detect_encoding(head)):
            if "\0" in text:
                raise UsageError(f"{name} is not plain text: it holds NUL characters")
            yield text
    except UnicodeError as error:
        raise UsageError(
            f"{name} is not UTF-8 or UTF-16 text: save it as UTF-8 ({error})"
        ) from None


def _read_stdin_into(inbox: _Inbox) -> None:
    try:
        for fragment in decode(_blocks(sys.stdin.fileno()), "standard input"):
            inbox.put(fragment)
        inbox.put(None)
    except Exception as error:
        inbox.put(error)


def _blocks(descriptor: int) -> Iterator[bytes]:
    """Yields what has arrived, and does not wait for a block to fill."""
    while block := os.read(descriptor, _BLOCK_BYTES):
        yield block
