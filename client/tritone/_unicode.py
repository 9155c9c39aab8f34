"""Text as people really save it."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

_MARKS = {  # UTF-32's start with UTF-16's, so they come first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(blocks: Iterable[bytes], name: str, failure: type[Exception]) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32, told apart by the first four bytes."""
    blocks, head = iter(blocks), b""
    while len(head) < 4 and (block := next(blocks, b"")):
        head += block
    encoding = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    encoding = encoding or (
        "utf-16-be" if head[:1] == b"\0" else "utf-16-le" if head[1:2] == b"\0" else "utf-8-sig"
    )
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for block in chain([head], blocks):
            if "\0" in (text := decoder.decode(block)):
                raise failure(f"{name} is not plain text: it holds NUL characters")
            yield text
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise failure(f"{name} is not UTF-8 or UTF-16 text: save it as UTF-8 ({error})") from None
