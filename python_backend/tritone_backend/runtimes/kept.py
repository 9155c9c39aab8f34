"""A cache of the states that a stage has computed once, and starts later streams from."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

Saved = Mapping[str, Any] | None
"""A row's state as a runtime saves it, in arrays or tensors. None stands for zeros."""

# A state of zeros costs nothing of the budget, so the number of states needs a limit too.
_MAX_STATES = 4096


class KeptStates:
    """A cache of the most recently used states that fit in a budget."""

    def __init__(self, budget_values: int) -> None:
        """The budget counts the values in the states' arrays, whatever their type."""
        self._budget_values = budget_values
        self._used_values = 0
        # The state that was used most recently comes last.
        self._states: OrderedDict[Hashable, Saved] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._states

    def use(self, key: Hashable) -> Saved:
        self._states.move_to_end(key)
        return self._states[key]

    def add(self, key: Hashable, saved: Saved) -> None:
        self._states[key] = saved
        self._used_values += _count_values(saved)

        while self._used_values > self._budget_values or len(self._states) > _MAX_STATES:
            _, oldest = self._states.popitem(last=False)
            self._used_values -= _count_values(oldest)


def _count_values(saved: Saved) -> int:
    if saved is None:
        return 0
    return sum(math.prod(array.shape) for array in saved.values())
