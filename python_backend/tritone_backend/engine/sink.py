"""What a stream sends to its caller."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone import TritoneError

Samples = NDArray[np.int16]
NO_AUDIO: Samples = np.zeros(0, np.int16)

Event = dict[str, Any]
"""An event as it goes on the wire. docs/protocol.md lists them."""


@dataclass(frozen=True)
class Output:
    """One message from a stream: audio, events, or its ending."""

    audio: Samples = field(default_factory=lambda: NO_AUDIO)
    events: list[Event] = field(default_factory=list)
    final: bool = False  # set exactly once in a stream, with an `end` event or with an error
    error: TritoneError | None = None
    first_audio_s: float | None = None  # on a stream's first audio: the time since its first text
    underrun: bool = False  # whether the listener had run dry before this audio


Sink = Callable[[Output], None]
"""Receives a stream's outputs.

It is called with the engine's lock held, so it must not block, nor open or finish a stream.
"""
