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


@pytest.mark.parametrize(
    ("arrivals", "underruns", "broken"),
    [
        ([0, 0.125, 0.25], 0, False),
        ([0, 0.6], 1, False),
        ([0, 0.7], 1, True),
        ([0, 0.5, 1.0, 1.5], 3, True),
    ],
)
def test_only_a_long_stall_or_many_break_a_request(arrivals, underruns, broken):
    heard = play([(at, tone(125)) for at in arrivals], RATE)
    assert (heard.underruns, heard.broken) == (underruns, broken)


@pytest.mark.parametrize("silence_ms", [150, 160, 170, 180, 2000])
def test_the_onset_is_found_after_any_silence(silence_ms):
    assert onset(np.concatenate([tone(silence_ms, 0), tone(100)]), RATE) == silence_ms - 10
