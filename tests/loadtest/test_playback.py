import numpy as np
import pytest

from tritone_loadtest.playback import onset, play

RATE = 1000


def tone(ms, level=5000):
    return (level * (-1) ** np.arange(ms)).astype(np.int16)


def test_leading_silence_counts_towards_first_audio():
    # The window from 90 ms is the first to reach the tone.
    assert play([(0.05, tone(100, 0)), (0.06, tone(100))], RATE).audible_s == pytest.approx(0.14)


def test_a_late_chunk_is_an_underrun_and_shifts_the_rest():
    heard = play([(0.0, tone(50, 0)), (0.2, tone(50, 0)), (0.24, tone(50)), (0.31, tone(50))], RATE)
    assert (heard.underruns, heard.audible_s) == (2, pytest.approx(0.24))


@pytest.mark.parametrize("audio", [tone(200, 100), np.full(200, 9000, np.int16), tone(25)])
def test_quiet_sound_an_offset_and_a_click_are_not_audible(audio):
    assert onset(audio, RATE) is None
