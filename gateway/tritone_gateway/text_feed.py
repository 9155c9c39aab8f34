"""Text that reaches a turn while it is being spoken."""

import asyncio
from collections.abc import AsyncIterator

from tritone import FLUSH, InvalidError
from tritone._speech import Fragment

MAX_WAITING_FRAGMENTS = 100_000


class TextFeed:
    """A queue of fragments, which a dialect writes and the backend iterates over.

    With `idle_timeout_s`, the text ends by itself once no fragment has come for that long.
    """

    def __init__(self, idle_timeout_s: float | None = None) -> None:
        self.ended = False
        self.chars = 0
        self._waiting: asyncio.Queue[Fragment | None] = asyncio.Queue()  # None is the end.
        self._idle_timeout_s = idle_timeout_s
        self._half_character = ""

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
        return text

    def write_words(self, text: str) -> None:
        """Adds whole words, so a space follows them."""
        needs_space = text and not _ends_in_half_a_character(text)
        self.write(f"{text} " if needs_space else text)

    def flush(self) -> None:
        self._put(FLUSH)

    def end(self) -> None:
        if self._half_character:
            self._put(self._half_character)  # The engine's error names it.
        self.ended = True
        self._waiting.put_nowait(None)

    def _put(self, fragment: Fragment) -> None:
        if self._waiting.qsize() >= MAX_WAITING_FRAGMENTS:
            raise InvalidError(
                f"more than the limit of {MAX_WAITING_FRAGMENTS:,} fragments are waiting"
            )
        if not self.ended:
            self._waiting.put_nowait(fragment)

    async def __aiter__(self) -> AsyncIterator[Fragment]:
        while True:
            try:
                fragment = await asyncio.wait_for(self._waiting.get(), self._idle_timeout_s)
            except TimeoutError:
                break
            if fragment is None:
                break
            yield fragment
        self.ended = True


def _join_surrogates(text: str) -> str:
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def _ends_in_half_a_character(text: str) -> bool:
    return "\ud800" <= text[-1:] <= "\udbff"
