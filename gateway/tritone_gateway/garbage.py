"""Frees the resamplers of the turns that have ended.

PyAV keeps each one's filters in a reference cycle, with about half a megabyte of FFmpeg's buffers.
Python cannot see that size, so left to itself it lets hundreds of them wait for a full collection.
"""

import gc
import time

_INTERVAL_S = 2
_MAX_SHARE_OF_TIME = 0.005  # With many connections a collection takes longer, so they are rarer.


class Collector:
    """The scheduler of full garbage collections. Make it once the application has loaded."""

    def __init__(self) -> None:
        gc.freeze()  # Otherwise each collection walks every imported module, while streams wait.
        self._due_at = time.monotonic() + _INTERVAL_S

    def collect_if_due(self) -> None:
        began_at = time.monotonic()
        if began_at < self._due_at:
            return

        gc.collect()
        took_s = time.monotonic() - began_at
        self._due_at = began_at + max(_INTERVAL_S, took_s / _MAX_SHARE_OF_TIME)
