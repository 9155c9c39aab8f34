"""The model of a listener. At this sample rate, a sample is a millisecond."""

import numpy as np
import pytest

from tritone_loadtest.playback import onset, play

RATE = 1000


def tone(length_ms, level=5000):
    return (level * (-1) ** np.arange(length_ms)).astype(np.int16)


def silence(length_ms):
    return np.zeros(length_ms, np.int16)


def test_leading_silence_counts_towards_first_audio():
    playback = play([(0.05, silence(100)), (0.06, tone(100))], RATE)

    # The window from 90 ms is the first to reach the tone.
    assert playback.audible_s == pytest.approx(0.14)


def test_a_late_chunk_is_an_underrun_and_shifts_the_rest():
    arrivals = [(0.0, silence(50)), (0.2, silence(50)), (0.24, tone(50)), (0.31, tone(50))]

    playback = play(arrivals, RATE)

    assert playback.underruns == 2
    assert playback.audible_s == pytest.approx(0.24)


@pytest.mark.parametrize(
    "audio",
    [tone(200, level=100), np.full(200, 9000, np.int16), tone(25)],
    ids=["quiet", "offset", "click"],
)
def test_quiet_sound_an_offset_and_a_click_are_not_audible(audio):
    assert onset(audio, RATE) is None


@pytest.mark.parametrize(
    ("arrivals_s", "underruns", "broken"),
    [
        ([0, 0.125, 0.25], 0, False),
        ([0, 0.6], 1, False),
        ([0, 0.7], 1, True),
        ([0, 0.5, 1.0, 1.5], 3, True),
    ],
)
def test_only_a_long_stall_or_many_break_a_request(arrivals_s, underruns, broken):
    playback = play([(arrived_s, tone(125)) for arrived_s in arrivals_s], RATE)

    assert playback.underruns == underruns
    assert playback.broken == broken


@pytest.mark.parametrize("silence_ms", [150, 160, 170, 180, 2000])
def test_the_onset_is_found_after_any_silence(silence_ms):
    audio = np.concatenate([silence(silence_ms), tone(100)])

    assert onset(audio, RATE) == silence_ms - 10
