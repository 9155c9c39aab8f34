"""Chooses a launch's batch size, and which rows to swap so that the call's slots lie within it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tritone_backend.shapes import Shape

# In idle rows. A swap reads and writes two rows, and running an idle row reads it once.
_SWAP_COST = 4


class Swap(NamedTuple):
    """An exchange of two rows' state, which brings a slot down into the batch."""

    high: int
    low: int


class Rows:
    """The row of a device's pool that holds each slot.

    A launch always runs the pool's first rows, as many as its batch size.
    """

    def __init__(self, slots: int) -> None:
        self.of = list(range(slots))  # `rows.of[slot]` is the slot's row

    def forget_moves(self) -> None:
        """Gives each slot the row of its own number. No state moves, so no stream may be open."""
        self.of.sort()

    def choose(
        self, slots: Sequence[int], length: int, prepared: Collection[Shape]
    ) -> tuple[Shape, list[Swap]]:
        """The shortest prepared shape that holds a call, with the batch and swaps from `place`."""
        padded_length = min(shape.length for shape in prepared if shape.length >= length)
        batches = [shape.rows for shape in prepared if shape.length == padded_length]
        batch, swaps = self.place(slots, batches)
        return Shape(batch, padded_length), swaps

    def place(self, slots: Sequence[int], batches: Sequence[int]) -> tuple[int, list[Swap]]:
        """The cheapest of these batch sizes for the slots, and the swaps that the caller must make.

        From now on, `of` gives the rows as they are after those swaps.
        """
        rows = [self.of[slot] for slot in slots]

        def cost(batch: int) -> int:
            rows_outside = sum(row >= batch for row in rows)
            return batch + _SWAP_COST * rows_outside

        batch = min((batch for batch in batches if batch >= len(rows)), key=cost)

        outside = [row for row in rows if row >= batch]
        idle_inside = (row for row in range(batch) if row not in rows)
        swaps = [Swap(high, low) for high, low in zip(outside, idle_inside, strict=False)]
        for swap in swaps:
            self._record(swap)
        return batch, swaps

    def _record(self, swap: Swap) -> None:
        slot_going_down = self.of.index(swap.high)
        slot_going_up = self.of.index(swap.low)
        self.of[slot_going_down] = swap.low
        self.of[slot_going_up] = swap.high
