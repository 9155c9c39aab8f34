"""A turn's resampler is freed soon after the turn."""

import gc
import weakref

import numpy as np
from av.filter import Graph

from tritone_gateway import garbage
from tritone_gateway.audio import AudioFormat, Encoder


def test_a_resampler_that_has_grown_old_is_freed_when_a_collection_is_due(monkeypatch):
    monkeypatch.setattr(garbage, "_INTERVAL_S", 0)
    collector = garbage.Collector()
    try:
        encoder = Encoder(AudioFormat.of("pcm", 8000))
        encoder.encode(np.zeros(2000, np.int16), 22_050, last=True)
        (graph,) = [weakref.ref(each) for each in gc.get_objects() if type(each) is Graph]
        gc.collect()  # It is now in the oldest generation, as after a long turn.
        del encoder
        assert graph() is not None, "PyAV has lost its cycle, so the collector can go"

        collector.collect_if_due()

        assert graph() is None
    finally:
        gc.unfreeze()
