"""Which row of a device's pool holds each slot, and what batch to run. An engine runs rows 0 to batch - 1."""

from collections.abc import Sequence

from ..bundle import Bundle
from ..families.prompted import PIECE
from . import graph

_MOVE_COST = 4  # exchanging two rows reads and writes both; running an idle row reads it once


def batches(operation: str, slots: int) -> list[int]:
    """The sizes that are compiled. They are few, because a step's time is mostly that of reading the weights."""
    if operation != "step":
        return [1]
    return [size for size in (1, 8, *(32 << i for i in range(slots.bit_length()))) if size < slots] + [slots]


def shapes(bundle: Bundle, stage: str, operation: str, slots: int) -> list[tuple[int, int]]:
    """The batch and the length of each call that is compiled. A prompt runs alone, padded to a whole piece."""
    prompts = stage == "temporal" and graph.is_open_ended(bundle.graph(stage, operation))
    return [(size, bundle.frames_a_call) for size in batches(operation, slots)] + [(1, PIECE)] * prompts


class Rows:
    def __init__(self, slots: int) -> None:
        self.of = list(range(slots))  # each slot's row

    def place(self, slots: Sequence[int], sizes: Sequence[int]) -> tuple[int, list[tuple[int, int]]]:
        """The cheapest batch of `sizes` for these slots, and the rows to exchange first to bring them into it."""
        rows = [self.of[slot] for slot in slots]
        size = min(
            (size for size in sizes if size >= len(rows)),
            key=lambda size: size + _MOVE_COST * sum(row >= size for row in rows),
        )
        idle = (row for row in range(size) if row not in rows)
        moves = [(row, next(idle)) for row in rows if row >= size]
        for high, low in moves:
            a, b = self.of.index(high), self.of.index(low)
            self.of[a], self.of[b] = low, high
        return size, moves
