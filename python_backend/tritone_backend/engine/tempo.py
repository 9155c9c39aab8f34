"""Changes the speed of speech and keeps its pitch."""

from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from .sink import NO_AUDIO, Samples

with suppress(ModuleNotFoundError):  # the GPU check runs without it, and only at speed 1
    import av

# The range of one filter. Above it, the filter would skip samples.
_MIN_FILTER_SPEED = 0.5
_MAX_FILTER_SPEED = 2

# The filter holds back as much as it was last given at once, so it is given little at a time.
_PIECE_SAMPLES = 1024


class Tempo:
    """FFmpeg's `atempo` filter for one stream. Its state lasts from chunk to chunk."""

    def __init__(self, speed: float, rate: int) -> None:
        if _MIN_FILTER_SPEED <= speed <= _MAX_FILTER_SPEED:
            self._filter_speeds = [speed]
        else:
            self._filter_speeds = [speed**0.5, speed**0.5]
        self._rate = rate
        self._samples_given = 0
        self._graph: Any = None

    def change(self, samples: Samples) -> Samples:
        """The filter holds some samples back, until more come or `drain` is called."""
        if self._graph is None:
            self._graph = self._build_graph()

        for start in range(0, len(samples), _PIECE_SAMPLES):
            piece = samples[start : start + _PIECE_SAMPLES]
            frame = av.AudioFrame.from_ndarray(piece[None], "s16", "mono")
            frame.sample_rate = self._rate
            frame.pts = self._samples_given
            self._samples_given += len(piece)
            self._graph.push(frame)
        return self._pull_all()

    def drain(self) -> Samples:
        """Returns what the filter holds back. The next `change` starts a new filter."""
        if self._graph is None:
            return NO_AUDIO

        self._graph.push(None)
        rest = self._pull_all()
        self._graph = None
        return rest

    def _build_graph(self) -> Any:
        graph = av.filter.Graph()
        # By default it starts a thread for each core, and only the garbage collector ends them.
        graph.threads = 1

        time_base = Fraction(1, self._rate)
        source = graph.add_abuffer(None, self._rate, "s16", "mono", time_base=time_base)
        filters = [graph.add("atempo", str(speed)) for speed in self._filter_speeds]
        graph.link_nodes(source, *filters, graph.add("abuffersink")).configure()
        return graph

    def _pull_all(self) -> Samples:
        parts = [NO_AUDIO]
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                parts.append(self._graph.pull().to_ndarray()[0])
        return np.concatenate(parts)
