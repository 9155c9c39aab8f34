"""The queue of positions that a generation feeds to the temporal stage, and prefix caching."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritone_backend.stages import Arrays

_MAX_CACHED_PREFIXES = 4096


@dataclass(slots=True)
class Position:
    """What a model reads at one position of its sequence."""

    text: int | list[int]  # A model that runs several branches reads an id for each.
    audio: NDArray[Any]


class PositionNames(NamedTuple):
    """The names of the graph's inputs that take the two parts of a position."""

    text: str
    audio: str


class Prefix(NamedTuple):
    """A generation's first positions, which do not depend on its text.

    The stage keeps its state after them under `key`, so that later generations can skip them.
    """

    key: int
    length: int

    @classmethod
    def of(cls, length: int, *depends_on: object) -> "Prefix":
        """`depends_on` must hold everything that decides what the positions are."""
        identity = repr((length, depends_on))
        digest = hashlib.sha256(identity.encode()).digest()
        # The key must fit in an int64, and 0 means that there is no prefix.
        key = int.from_bytes(digest[:7]) + 1
        return cls(key, length)


NO_PREFIX = Prefix(key=0, length=0)


@dataclass(slots=True)
class PrefillChunk:
    """The positions of a feed that one call reads. An ordinary step reads a chunk of one."""

    positions: list[Position]
    is_last: bool  # No position waits behind it, so the call's outputs are the next step.
    resume: int = 0  # The row starts from the cached prefix that has this key.
    keep: int = 0  # The chunk completes the prefix that has this key.


class Feed:
    """The positions that a generation has yet to feed to the temporal stage.

    A chunk never spans the end of the prefix. So a generation computes the same numbers, whether
    or not its prefix was cached.
    """

    def __init__(self, cached_prefixes: set[int], prefix: Prefix = NO_PREFIX) -> None:
        """`cached_prefixes` has the keys that the stage is believed to hold. Feeds share it."""
        self.pending: list[Position] = []
        self.fed = 0  # This many positions are in the row's state.
        self.prefix = prefix
        # The state after this is kept too, for those generations that share more than `prefix`.
        self.longer_prefix = NO_PREFIX
        self._cached_prefixes = cached_prefixes
        self._sent = PrefillChunk([], is_last=False)

    def peek(self, max_positions: int) -> PrefillChunk:
        """The next chunk, of up to this many positions."""
        pending = self.pending
        prefix_left = self.prefix.length - self.fed
        if prefix_left <= 0:
            return PrefillChunk(pending[:max_positions], len(pending) <= max_positions)

        for prefix in (self.longer_prefix, self.prefix):
            after_prefix = pending[prefix.length :]
            if self.fed == 0 and after_prefix and prefix.key in self._cached_prefixes:
                is_last = len(after_prefix) <= max_positions
                return PrefillChunk(after_prefix[:max_positions], is_last, resume=prefix.key)

        if prefix_left > max_positions:
            return PrefillChunk(pending[:max_positions], is_last=False)
        return PrefillChunk(pending[:prefix_left], is_last=False, keep=self.prefix.key)

    def send(self, max_positions: int) -> PrefillChunk:
        """The next chunk, for a call. Its positions stay pending until `acknowledge`."""
        chunk = self.peek(max_positions)
        is_early = self.fed < self.longer_prefix.length
        if is_early and self.fed + self._consumed_by(chunk) == self.longer_prefix.length:
            chunk.keep = self.longer_prefix.key
        self._sent = chunk
        return chunk

    def acknowledge(self, forgotten: bool) -> bool:
        """Notes that the sent chunk has run. Returns whether the call's outputs are the next step.

        `forgotten` is whether the stage had dropped the prefix that the chunk was to start from.
        """
        chunk = self._sent
        if forgotten:
            # The row read nothing of use, and starts again from the prefix's first position.
            self._cached_prefixes.discard(chunk.resume)
            return False

        if chunk.keep:
            self._note_cached(chunk.keep)

        consumed = self._consumed_by(chunk)
        del self.pending[:consumed]
        self.fed += consumed
        return chunk.is_last

    def _consumed_by(self, chunk: PrefillChunk) -> int:
        """The chunk's own positions, and those that it skips by resuming."""
        if not chunk.resume:
            return len(chunk.positions)
        is_longer = chunk.resume == self.longer_prefix.key
        skipped = self.longer_prefix if is_longer else self.prefix
        return skipped.length + len(chunk.positions)

    def _note_cached(self, key: int) -> None:
        if len(self._cached_prefixes) == _MAX_CACHED_PREFIXES:
            self._cached_prefixes.clear()
        self._cached_prefixes.add(key)


def row_inputs(feeds: Sequence[Feed], chunks: Sequence[PrefillChunk], slots: list[int]) -> Arrays:
    """The inputs that say which rows run, and what state they start from."""
    arrays = {
        "rows": np.array(slots),
        "fresh": np.array([feed.fed == 0 for feed in feeds], np.int64),
    }
    if any(chunk.resume or chunk.keep for chunk in chunks):
        arrays["resume"] = np.array([chunk.resume for chunk in chunks])
        arrays["keep"] = np.array([chunk.keep for chunk in chunks])
    return arrays


def position_inputs(names: PositionNames, chunks: Sequence[PrefillChunk]) -> Arrays:
    """The chunks' positions, and the input `count`, which is each chunk's own length.

    A shorter chunk is padded with its last position.
    """
    counts = [len(chunk.positions) for chunk in chunks]
    longest = max(counts)

    positions: list[Position] = []
    for chunk in chunks:
        positions += chunk.positions
        missing = longest - len(chunk.positions)
        if missing:
            positions += [chunk.positions[-1]] * missing

    texts = np.array([position.text for position in positions])
    audios = np.array([position.audio for position in positions])
    rows = len(chunks)
    return {
        names.text: texts.reshape(rows, longest, *texts.shape[1:]),
        names.audio: audios.reshape(rows, longest, *audios.shape[1:]),
        "count": np.array(counts).reshape(rows, 1),
    }


def forgotten_rows(outputs: Arrays, row_count: int) -> list[bool]:
    """For each row of a call, whether the stage had dropped the prefix that it asked for."""
    if "forgotten" not in outputs:
        return [False] * row_count
    return outputs["forgotten"].astype(bool).tolist()
