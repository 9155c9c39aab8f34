"""Text that reaches a turn while it is being spoken."""

import asyncio
from collections.abc import AsyncIterator

from tritone import InvalidError
from tritone._speech import Fragment

MAX_WAITING_FRAGMENTS = 100_000


class TextFeed:
    """A queue of fragments, which a dialect writes and the backend iterates over.

    With `idle_timeout_s`, the text ends by itself once no fragment has come for that long.
    """

    def __init__(self, idle_timeout_s: float | None = None) -> None:
        self.ended = False
        self._waiting: asyncio.Queue[Fragment | None] = asyncio.Queue()  # None is the end.
        self._idle_timeout_s = idle_timeout_s

    def write(self, fragment: Fragment) -> None:
        """Adds a fragment. One that comes after the end is dropped."""
        if self._waiting.qsize() >= MAX_WAITING_FRAGMENTS:
            raise InvalidError(
                f"more than the limit of {MAX_WAITING_FRAGMENTS:,} fragments are waiting"
            )
        if not self.ended:
            self._waiting.put_nowait(fragment)

    def end(self) -> None:
        self.ended = True
        self._waiting.put_nowait(None)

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
