"""Kokoro's family, on a tiny model with random weights. tests/system has the real one."""

import logging

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import decibels, same_frames, same_speech
from tritone import InvalidError
from tritone_backend.engine import prebuffer
from tritone_backend.engine.profiles import policy
from tritone_backend.families.kokoro.accents import ACCENTS
from tritone_backend.families.kokoro.phonemes import pronounce
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.text.words import Word
from tritone_loadtest.playback import play

CLAUSES = "Thank you for waiting, I have found it, at last. It is here, and it is yours."
LONG = "This one goes on and on without any place at which to stop for breath."
TICK_S = 0.025


@pytest.fixture(scope="module")
def tiny_stages(tiny_kokoro):
    return load_stages(tiny_kokoro.bundle, Settings(slots=4, float32=True))


@pytest.fixture
def rig(tiny_kokoro, tiny_stages):
    return Rig(tiny_kokoro.bundle, stages=tiny_stages)


@pytest.fixture
def timed_rig(tiny_kokoro, tiny_stages):
    """Makes a rig whose calls take this many seconds for each second of speech."""

    def make(codec, text_half):
        def decoding(arrays, outputs):
            rig.now += codec * outputs["audio"].size / 24_000
            return outputs

        def reading(arrays, outputs):
            if "encodings" in arrays:
                rig.now += text_half * TICK_S * arrays["count"].sum()
            return outputs

        bundle = tiny_kokoro.bundle
        faults = {"codec": decoding, "frame": reading, "temporal": reading}
        on_a_cpu = policy(Settings(max_load=1000), bundle)
        rig = Rig(bundle, policy=on_a_cpu, faults=faults, stages=tiny_stages)
        return rig

    return make


def passage_lengths(rig):
    """In letters, which this model reads in place of phonemes."""
    return [int(call["count"][0, 0]) - 2 for call in rig.calls["temporal"] if "symbols" in call]


def underruns(caller):
    arrivals = [(at, out.audio) for at, out in zip(caller.sent_at, caller.outputs, strict=True)]
    return play([arrival for arrival in arrivals if len(arrival[1])], 24_000).underruns


@pytest.mark.parametrize(
    ("options", "passages"),
    [
        (
            {},
            ["Thank you for waiting,", "I have found it, at last.", "It is here, and it is yours."],
        ),
        ({"exact": True}, [CLAUSES[:48], CLAUSES[49:]]),
        ({"whole_text": True}, [CLAUSES[:48], CLAUSES[49:]]),
    ],
)
def test_only_the_first_passage_of_a_stream_stops_at_a_clause(rig, options, passages):
    caller = rig.say(CLAUSES, **options)

    assert passage_lengths(rig) == [len(passage) for passage in passages]
    assert [word.text for word in caller.speech.words] == CLAUSES.split()


def test_text_letter_by_letter_gives_the_same_speech_and_it_starts_at_the_first_clause(rig):
    caller = rig.open()
    for written, letter in enumerate(CLAUSES):
        caller.write(letter)
        rig.run()
        assert caller.outputs or written < len("Thank you for waiting, I have ")
    caller.write("", end=True)
    rig.run()

    assert same_speech(caller.speech, rig.say(CLAUSES).speech)


@pytest.mark.parametrize("speed", [0.7, 1, 1.6])
def test_word_times_follow_the_models_durations_at_its_own_speed(tiny_kokoro, tiny_stages, speed):
    durations = []

    def keep(arrays, outputs):
        durations.extend(outputs["durations"])
        return outputs

    rig = Rig(tiny_kokoro.bundle, stages=tiny_stages, faults={"temporal": keep})
    text = "Take the next left turn."
    speech = rig.say(text, speed=speed).speech

    ticks = np.maximum(np.rint(durations[0] / speed), 1)
    assert rig.calls["frame"][0]["count"] == ticks.sum()
    starts_s = TICK_S * ticks.cumsum()[[word.start_char for word in speech.words]]
    found_s = np.array([word.start_s for word in speech.words])
    assert found_s - found_s[0] == pytest.approx(starts_s - starts_s[0], abs=0.0011)


def test_beyond_its_own_speeds_the_audio_is_stretched(rig):
    fastest = rig.say(LONG, speed=2)
    stretched = rig.say(LONG, speed=4)

    assert same_frames(fastest, stretched)
    assert stretched.speech.duration_s == pytest.approx(fastest.speech.duration_s / 2, rel=0.1)


def test_a_rate_in_the_text_is_the_models_own_too(rig):
    marked = rig.say(f'<prosody rate="150%">{LONG}</prosody>')
    assert same_frames(marked, rig.say(LONG, speed=1.5))


def test_the_exact_mode_needs_no_codec_and_has_the_same_word_times(rig):
    exact = rig.say(LONG, exact=True).speech
    assert "codec" not in rig.calls

    streamed = rig.say(LONG).speech
    trimmed_s = streamed.duration_s - exact.duration_s  # Random weights leave no opening silence.
    for ours, theirs in zip(exact.words, streamed.words, strict=True):
        assert ours.start_s + trimmed_s == pytest.approx(theirs.start_s, abs=0.002)


def test_words_that_overflow_a_call_go_on_in_the_next(rig):
    text = " ".join(["abcdefghij"] * 17)
    caller = rig.say(text)

    assert max(passage_lengths(rig)) <= 94
    assert sum(passage_lengths(rig)) == len(text)
    assert max(call["count"].max() for call in rig.calls["frame"]) <= 240
    assert [word.text for word in caller.speech.words] == text.split()


def test_int8_is_close_to_float32(tiny_kokoro, rig):
    stages = load_stages(tiny_kokoro.bundle, Settings(slots=1))
    rounded = Rig(tiny_kokoro.bundle, slots=1, stages=stages).say(LONG).speech
    assert 20 < decibels(rig.say(LONG).speech.audio, rounded.audio) < 90


@pytest.mark.parametrize(
    ("blend", "share_of_ada"),
    [("ada+bo", 0.5), ("ADA(2)+bo(1)", 2 / 3), (" bo(0.75) + ada(.25)", 0.25), ("ada(3)", 1)],
)
def test_a_blend_is_the_weighted_mean_of_its_voices(rig, blend, share_of_ada):
    for voice in ("ada", "bo", blend):
        rig.say("Hi.", voice=voice)

    ada, bo, blended = (call["style"] for call in rig.calls["frame"])
    assert blended == pytest.approx(share_of_ada * ada + (1 - share_of_ada) * bo, abs=1e-6)


@pytest.mark.parametrize(
    ("voice", "message"),
    [
        ("ada+", "cannot read the voice"),
        ("ada(-1)+bo", "cannot read the voice"),
        ("ada(nan)+bo", "cannot read the voice"),
        ("ada(0)+bo(0)", "are all 0"),
        ("ada+cy", "unknown voice 'cy'"),
        ("+".join(["ada"] * 17), "at most 16 voices"),
        ("jf_alpha", "cannot turn Japanese into"),
        ("ada+ZM_yunxi", "cannot turn Chinese into"),
    ],
)
def test_a_voice_that_cannot_be_used_is_refused_with_the_reason(rig, voice, message):
    with pytest.raises(InvalidError, match=message):
        rig.open(voice=voice)


@pytest.mark.parametrize(
    ("letter", "text", "phonemes"),
    [
        ("a", "I read it, little boy.", ["I", "ɹˈɛd", "ɪt,", "lˈɪTᵊl", "bˈY."]),
        ("b", "Go there!", ["ɡˌQ", "ðˈɛː!"]),
        ("f", "Les amis ?", ["lez", "amˈi", "?"]),
        ("e", "20 chicas.", ["bˈAnte", "ʧˈikas."]),
        ("i", "20 pizze.", ["vˈentɪ", "pˈiʦːe."]),
        ("h", "नमस्ते।", ["nəmˈʌsteː."]),
    ],
)
def test_each_accent_is_spelled_as_the_model_was_trained(letter, text, phonemes):
    assert pronounce([Word(word, 0) for word in text.split()], ACCENTS[letter]) == phonemes


@pytest.mark.parametrize("exact", [False, True])
def test_a_newcomers_long_text_half_waits_until_a_listener_can_afford_it(timed_rig, exact):
    rig = timed_rig(codec=0.3, text_half=0.3)
    rig.say(LONG, exact=exact)  # The engine learns what a call costs.

    listener = rig.open().write(LONG, end=True)
    rig.run_until_heard(listener)
    newcomer = rig.open(exact=exact).write(LONG, end=True)
    rig.run()

    assert underruns(listener) == 0
    assert newcomer.ending == "complete"
    assert newcomer.sent_at[0] < listener.sent_at[0] + listener.speech.duration_s


@pytest.mark.parametrize("text", [LONG, CLAUSES])
def test_a_slow_machine_holds_back_just_enough_and_says_so_once(timed_rig, monkeypatch, text):
    logged = []
    monkeypatch.setattr(prebuffer, "log", lambda event, level, **_: logged.append(level))
    rig = timed_rig(codec=1.4, text_half=0.05)

    for _ in range(2):
        began_at = rig.now
        caller = rig.say(text)
        least_wait_s = rig.now - began_at - caller.speech.duration_s

        assert underruns(caller) == 0
        assert least_wait_s < caller.sent_at[0] - began_at < least_wait_s + 1.5
        assert [word.text for word in caller.speech.words] == text.split()
    assert logged == [logging.WARNING]


def test_a_quick_machine_holds_nothing_back(timed_rig):
    rig = timed_rig(codec=0.5, text_half=0.05)
    caller = rig.open().write(CLAUSES, end=True)
    rig.run_until_heard(caller)
    assert len(rig.calls["codec"]) == 1

    rig.run()
    assert underruns(caller) == 0
