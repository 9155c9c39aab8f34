"""Which row of a device's pool holds each slot, and what batch to run. A launch runs rows 0 to batch - 1."""

from collections.abc import Collection, Sequence

from tritone_backend.shapes import Shape

_MOVE_COST = 4  # exchanging two rows reads and writes both; running an idle row reads it once


class Rows:
    def __init__(self, slots: int) -> None:
        self.of = list(range(slots))  # each slot's row

    def choose(
        self, slots: Sequence[int], length: int, prepared: Collection[Shape]
    ) -> tuple[Shape, list[tuple[int, int]]]:
        """The shortest prepared shape that holds a call, at the batch that `place` gives, and its moves."""
        padded = min(shape.length for shape in prepared if shape.length >= length)
        size, moves = self.place(
            slots, [shape.rows for shape in prepared if shape.length == padded]
        )
        return Shape(size, padded), moves

    def place(
        self, slots: Sequence[int], sizes: Sequence[int]
    ) -> tuple[int, list[tuple[int, int]]]:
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
