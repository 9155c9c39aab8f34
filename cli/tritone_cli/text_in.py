"""Text from files and pipes, as people really save it."""

import codecs
import os
import queue
import sys
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from tritone import InvalidError
from tritone import _wire as wire

from .errors import UsageError

_BLOCK = 1 << 14
_KEEP_ALIVE_S = 1.0
_MARKS = {  # UTF-32's start with UTF-16's, so they come first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
            for fragment in decode(iter(partial(os.read, sys.stdin.fileno(), _BLOCK), b""), "standard input"):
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


def decode(blocks: Iterable[bytes], name: str) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32, told apart by the first four bytes."""
    blocks, head = iter(blocks), b""
    while len(head) < 4 and (block := next(blocks, b"")):
        head += block
    encoding = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    encoding = encoding or ("utf-16-be" if head[:1] == b"\0" else "utf-16-le" if head[1:2] == b"\0" else "utf-8-sig")
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for block in chain([head], blocks):
            if "\0" in (text := decoder.decode(block)):
                raise UsageError(f"{name} is not plain text: it holds NUL characters")
            yield text
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise UsageError(f"{name} is not UTF-8 or UTF-16 text: save it as UTF-8 ({error})") from None
