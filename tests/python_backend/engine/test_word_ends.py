"""Where words end, as the clients give it."""

from itertools import pairwise

import numpy as np
import pytest

from tritone import Word
from tritone_backend import LocalEngine
from tritone_backend.engine.tempo import Tempo

TEXT = 'Congratulations, everyone. <break time="2s"/> We have finished.'
AUDIBLE_PEAK = 260


@pytest.fixture(params=["triton", "local"])
def speak(request, client, bundle):
    if request.param == "triton":
        yield client.speak
    else:
        with LocalEngine(bundle) as local:
            yield local.speak


@pytest.mark.parametrize("speed", [1, 0.5, 2])
def test_a_word_ends_with_its_last_sound_and_not_after_a_pause(speak, speed):
    speech = speak(TEXT, seed=1, speed=speed)
    sounds_s = np.flatnonzero(np.abs(speech.audio) >= AUDIBLE_PEAK) / speech.sample_rate

    for word, following in pairwise(speech.words):
        assert word.start_s < word.end_s <= following.start_s

    first, before_pause, after_pause, _, last = speech.words
    assert first.end_s - first.start_s > 0.6 / speed
    assert after_pause.start_s - before_pause.end_s == pytest.approx(2, abs=0.1)
    assert last.end_s == pytest.approx(sounds_s[-1], abs=0.001)


def test_a_word_that_is_made_with_no_end_still_equals_one_that_has_it():
    assert Word("Hi", 0, 0, 2) == Word("Hi", 0, 0, 2, end_s=0.3)


@pytest.mark.parametrize("speed", [0.5, 2])
def test_stretching_holds_back_little_of_a_long_chunk_so_audio_keeps_up_with_its_words(speed):
    two_seconds = np.random.default_rng(0).normal(0, 3000, 48_000).astype(np.int16)
    stretched = Tempo(speed, 24_000).change(two_seconds)
    assert len(stretched) > 0.9 * len(two_seconds) / speed
