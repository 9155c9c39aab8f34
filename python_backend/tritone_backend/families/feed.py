"""The positions that a take has yet to feed the temporal stage, and the prefix of them that takes share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tritone_backend.stages import Arrays

_MAX_KNOWN_PREFIXES = 4096

P = TypeVar("P")
"""What a model reads at one position."""


class Prefix(NamedTuple):
    """A take's first positions, which do not depend on its text. The stage keeps its state after them."""

    key: int
    length: int

    @classmethod
    def of(cls, length: int, *depends_on: object) -> "Prefix":
        digest = hashlib.sha256(repr((length, depends_on)).encode()).digest()
        return cls(int.from_bytes(digest[:7]) + 1, length)


NO_PREFIX = Prefix(0, 0)


@dataclass(slots=True)
class Piece:
    """What one call reads of a feed."""

    positions: list[Any]
    is_last: bool  # nothing waits behind it, so the call's outputs are the take's next step
    resume: int = 0  # the key of the prefix that it starts after
    keep: int = 0  # the key of the prefix that it completes


class Feed(Generic[P]):
    """A piece never spans the prefix's end. So a take computes the same, whether or not its prefix was kept."""

    def __init__(self, kept: set[int], prefix: Prefix = NO_PREFIX) -> None:
        """`kept` has the keys that the stage is believed to hold. A family's feeds share it."""
        self.pending: list[P] = []
        self.fed = 0  # positions in the row's state
        self.prefix = prefix
        self._kept = kept
        self._sent = Piece([], False)

    def peek(self, most: int) -> Piece:
        """The next piece, of up to this many positions."""
        pending = self.pending
        left_of_prefix = self.prefix.length - self.fed
        if left_of_prefix <= 0:
            return Piece(pending[:most], len(pending) <= most)
        if self.fed == 0 and self.prefix.key in self._kept:
            after = pending[left_of_prefix:]
            return Piece(after[:most], len(after) <= most, resume=self.prefix.key)
        if left_of_prefix > most:
            return Piece(pending[:most], False)
        return Piece(pending[:left_of_prefix], False, keep=self.prefix.key)

    def send(self, most: int) -> Piece:
        self._sent = self.peek(most)
        return self._sent

    def acknowledge(self, forgotten: bool) -> bool:
        """After the call that was sent. Returns whether its outputs are the take's next step."""
        piece = self._sent
        if (
            forgotten
        ):  # the row read nothing of use, and starts again from the prefix's first position
            self._kept.discard(piece.resume)
            return False
        read = len(piece.positions)
        if piece.resume:
            read += self.prefix.length
        if piece.keep:
            if len(self._kept) == _MAX_KNOWN_PREFIXES:
                self._kept.clear()
            self._kept.add(piece.keep)
        del self.pending[:read]
        self.fed += read
        return piece.is_last


def row_inputs(feeds: Sequence[Feed[Any]], pieces: Sequence[Piece], slots: list[int]) -> Arrays:
    """The inputs that say which rows run, and what state they start from."""
    arrays = {
        "rows": np.array(slots),
        "fresh": np.array([not feed.fed for feed in feeds], np.int64),
    }
    if any(piece.resume or piece.keep for piece in pieces):
        arrays["resume"] = np.array([piece.resume for piece in pieces])
        arrays["keep"] = np.array([piece.keep for piece in pieces])
    return arrays


def position_inputs(names: tuple[str, str], pieces: Sequence[Piece]) -> Arrays:
    """A position's two parts under these names, and `count`. A shorter piece is padded with its last position."""
    longest = max(len(piece.positions) for piece in pieces)
    rows = [
        piece.positions + piece.positions[-1:] * (longest - len(piece.positions))
        for piece in pieces
    ]
    arrays = {
        name: np.array([[position[i] for position in row] for row in rows])
        for i, name in enumerate(names)
    }
    return arrays | {"count": np.array([[len(piece.positions)] for piece in pieces])}


def forgotten_rows(outputs: Arrays, count: int) -> list[int]:
    return outputs["forgotten"].tolist() if "forgotten" in outputs else [0] * count
