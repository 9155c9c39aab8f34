"""Changes speech's speed and keeps its pitch, with FFmpeg's filter, whose state lasts from chunk to chunk."""

from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

with suppress(ModuleNotFoundError):  # the GPU check runs where this is missing, at the usual speed
    import av

Samples = NDArray[np.int16]
_SLOWEST = 0.5  # for one filter. Above 2 it would skip samples


class Tempo:
    def __init__(self, speed: float, rate: int) -> None:
        self._steps = [speed] if _SLOWEST <= speed <= 1 / _SLOWEST else [speed**0.5] * 2
        self._rate, self._given = rate, 0
        self._graph: Any = None

    def change(self, samples: Samples) -> Samples:
        """It keeps some back, until more come or `drain` is called."""
        if self._graph is None:
            graph = self._graph = av.filter.Graph()
            graph.threads = 1  # and not one for each core, until the garbage collector ends them
            source = graph.add_abuffer(
                None, self._rate, "s16", "mono", time_base=Fraction(1, self._rate)
            )
            filters = [graph.add("atempo", str(step)) for step in self._steps]
            graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate, frame.pts, self._given = (
            self._rate,
            self._given,
            self._given + len(samples),
        )
        return self._through(frame)

    def drain(self) -> Samples:
        rest, self._graph = self._through(None) if self._graph else np.zeros(0, np.int16), None
        return rest

    def _through(self, frame: "av.AudioFrame | None") -> Samples:
        self._graph.push(frame)
        parts = [np.zeros(0, np.int16)]
        while True:
            try:
                parts.append(self._graph.pull().to_ndarray()[0])
            except (av.BlockingIOError, av.EOFError):
                return np.concatenate(parts)
