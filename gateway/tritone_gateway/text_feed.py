"""Text that reaches a turn while it is being spoken."""

import asyncio
import enum
import re
from collections.abc import AsyncIterator

from tritone import FLUSH, InvalidError
from tritone._speech import Fragment

MAX_WAITING_FRAGMENTS = 100_000

_SENTENCE_END = re.compile(r"""[.!?…。！？]["'”’)*]{0,4}$""")


class Signal(enum.Enum):
    """What a feed can give besides fragments."""

    REST = enum.auto()  # No text is expected for a while, so the turn may give its slot back.
    END = enum.auto()


class TextFeed:
    """A queue of fragments, which a dialect writes and the backend iterates over.

    With `idle_timeout_s`, the text ends by itself once no fragment has come for that long.
    """

    def __init__(self, idle_timeout_s: float | None = None) -> None:
        self.ended = False
        self.chars = 0
        self._waiting: asyncio.Queue[Fragment | Signal] = asyncio.Queue()
        self._idle_timeout_s = idle_timeout_s
        self._half_character = ""
        self._has_words = False

    def write(self, text: str) -> str:
        """Adds text, and returns what was added. Text that comes after the end is dropped.

        JavaScript's strings are UTF-16, so a message can end in the middle of an emoji. That half
        waits for the other.
        """
        text = _join_surrogates(self._half_character + text)
        self._half_character = text[-1] if _ends_in_half_a_character(text) else ""
        text = text.removesuffix(self._half_character)

        self._put(text)
        self.chars += len(text)
        self._has_words |= bool(text.strip())
        return text

    def write_words(self, text: str) -> None:
        """Adds whole words, so a space follows them."""
        needs_space = text and not _ends_in_half_a_character(text)
        self.write(f"{text} " if needs_space else text)

    def write_sentence(self, text: str) -> bool:
        """Adds a whole sentence, which may have no space at its end. Returns whether it flushed.

        The listener is waiting for the first sentence, so that one is flushed. The others are not,
        because the model starts afresh at a flush.
        """
        flushes = not self._has_words and bool(_SENTENCE_END.search(text.rstrip()))
        self.write_words(text)
        if flushes:
            self.flush()
        return flushes

    def flush(self) -> None:
        self._put(FLUSH)

    def rest(self) -> None:
        """A timer may call this, so it does not raise at the limit on waiting fragments."""
        if not self.ended:
            self._waiting.put_nowait(Signal.REST)

    def end(self) -> None:
        if self._half_character:
            self._put(self._half_character)  # The engine's error names it.
        self.ended = True
        self._waiting.put_nowait(Signal.END)

    def _put(self, fragment: Fragment | Signal) -> None:
        if self._waiting.qsize() >= MAX_WAITING_FRAGMENTS:
            raise InvalidError(
                f"more than the limit of {MAX_WAITING_FRAGMENTS:,} fragments are waiting"
            )
        if not self.ended:
            self._waiting.put_nowait(fragment)

    async def pop(self) -> Fragment | Signal:
        """Waits for what comes next. Cancelling the wait loses nothing."""
        try:
            async with asyncio.timeout(self._idle_timeout_s):
                return await self._waiting.get()
        except TimeoutError:
            self.ended = True
            return Signal.END

    async def __aiter__(self) -> AsyncIterator[Fragment]:
        while True:
            item = await self.pop()
            if item is Signal.END:
                return
            if not isinstance(item, Signal):
                yield item


def _join_surrogates(text: str) -> str:
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def _ends_in_half_a_character(text: str) -> bool:
    return "\ud800" <= text[-1:] <= "\udbff"
