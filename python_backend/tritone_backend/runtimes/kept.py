"""States that a stage has worked out once, and starts later streams from."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

Saved = Mapping[str, Any] | None
"""A row's state as a runtime saves it, in arrays or tensors. None is zeros."""

_MAX_STATES = 4096


class KeptStates:
    """The most lately used states that fit in a budget, which counts their values."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._used = 0
        self._states: OrderedDict[Hashable, Saved] = OrderedDict()  # most lately used last

    def __contains__(self, key: Hashable) -> bool:
        return key in self._states

    def use(self, key: Hashable) -> Saved:
        self._states.move_to_end(key)
        return self._states[key]

    def add(self, key: Hashable, saved: Saved) -> None:
        self._states[key] = saved
        self._used += _size(saved)
        while self._used > self._budget or len(self._states) > _MAX_STATES:
            _, oldest = self._states.popitem(last=False)
            self._used -= _size(oldest)


def _size(saved: Saved) -> int:
    return sum(math.prod(part.shape) for part in (saved or {}).values())
