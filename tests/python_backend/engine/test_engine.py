"""What one caller gets from the engine: audio, words, flushes and an ending."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_speech
from tritone import BusyError, InvalidError, StreamTimeoutError
from tritone_backend.engine.stream import StreamState
from tritone_loadtest.playback import onset


def with_tts_config(bundle, **changes):
    tts_config = {**bundle.config["tts_config"], **changes}
    return replace(bundle, config={**bundle.config, "tts_config": tts_config})


def test_a_stream_goes_through_its_states(make_rig):
    rig = make_rig(max_queued_s=1)
    caller = rig.open(backpressure=True)
    rig.run()
    assert caller.stream.state is StreamState.WAITING_FOR_TEXT

    caller.write(SENTENCE, end=True)
    rig.turn()
    assert caller.stream.state is StreamState.SPEAKING

    rig.run()
    assert caller.stream.state is StreamState.WAITING_FOR_READER

    caller.cancel()
    assert caller.stream.state is StreamState.FINISHED


def test_a_cancelled_stream_frees_its_slot_and_hears_no_more(make_rig):
    rig = make_rig(slots=1)
    caller = rig.open().write(SENTENCE, end=True)
    rig.run_until_heard(caller)
    with pytest.raises(BusyError, match="all 1 slots"):
        rig.open()

    caller.cancel()
    caller.cancel()

    assert rig.engine.free_slots == 1
    assert rig.say("Next.").ending == "complete"
    assert caller.ending == "cancelled"


# Flushes and timeouts


def test_a_flush_speaks_the_held_words_and_the_clock_runs_on(rig, bundle, alone):
    first_part = alone(bundle, "Let me check")
    caller = rig.open().write("Let me check", flush=True)
    rig.run()
    assert caller.frames == first_part.frames
    assert caller.events[-1] == {"type": "flushed"}
    assert caller.ending is None

    caller.write(" Found it.", end=True)
    rig.run()
    found = caller.speech.words[3]
    assert found.text == "Found"
    assert found.start_char == 13
    assert found.start_s == pytest.approx(first_part.speech.duration_s, abs=0.001)


def test_each_flush_is_acknowledged(rig):
    caller = rig.open()
    caller.write("", flush=True)
    caller.write("One", flush=True)
    caller.write("", flush=True, end=True)
    rig.run()

    types = [event["type"] for event in caller.events]
    assert types == ["flushed", "word", "flushed", "flushed", "end"]


@pytest.mark.parametrize(
    ("text", "options", "after_s", "flushed"),
    [
        ("Let me check.", {}, 0.4, False),
        ("Let me check.", {}, 0.6, True),
        ('He said "wait!" \n', {}, 0.6, True),
        ("Let me check 👍🏽 ", {}, 0.6, True),
        ("Let me check", {}, 20, False),
        ("Let me check.", {"max_hold_ms": 2000}, 1.9, False),
        ("Let me check", {"flush_mid_sentence": True}, 0.6, True),
    ],
)
def test_held_text_is_flushed_after_the_limit(rig, bundle, alone, text, options, after_s, flushed):
    caller = rig.open(**options).write(text)
    rig.now += after_s
    caller.write("")  # an empty fragment does not restart the wait
    rig.run()

    spoke_it_all = caller.frames == alone(bundle, text).frames
    assert spoke_it_all == flushed
    assert caller.ending is None


def test_a_silent_caller_times_out_unless_it_sends_empty_fragments(rig):
    silent = rig.open().write("One moment")
    patient = rig.open().write("One moment")
    for _ in range(2):
        rig.now += 20
        patient.write("")
        rig.run()

    assert isinstance(silent.ending, StreamTimeoutError)
    assert patient.ending is None
    assert rig.engine.free_slots == 3


def test_a_stream_waits_for_its_reader_and_then_times_out(make_rig, bundle, alone):
    rig = make_rig(max_queued_s=1, read_timeout_s=100)
    slow = rig.open(backpressure=True).write(SENTENCE, end=True)
    gone = rig.open(backpressure=True).write(SENTENCE, end=True)
    rig.run()
    assert 1 <= slow.speech.duration_s < 1.7
    assert slow.ending is None

    while not slow.ending:
        rig.now += 10
        rig.engine.acknowledge_mark(slow.stream)
        rig.run()

    assert same_speech(slow.speech, alone(bundle, SENTENCE).speech)
    assert not any(output.underrun for output in slow.outputs)
    assert isinstance(gone.ending, StreamTimeoutError)
    assert "not been read for 100 s" in str(gone.ending)


# Words and audio


def test_words_carry_the_callers_spelling_and_come_no_later_than_their_audio(rig):
    text = "  Café “menus” cost 48,210 euros - really."
    caller = rig.say(text)

    sent_s = 0
    for output in caller.outputs:
        for event in output.events:
            if event["type"] == "word":
                assert event["start_s"] >= sent_s - 0.001
        sent_s += len(output.audio) / rig.bundle.sample_rate

    words = caller.speech.words
    spellings = [word.text for word in words]
    assert spellings == ["Café", "“menus”", "cost", "48,210", "euros", "really."]
    assert [text[word.start_char : word.end_char] for word in words] == spellings

    durations_s = np.diff([word.start_s for word in words], append=sent_s)
    assert durations_s.min() > 0.1
    assert spellings[durations_s.argmax()] == "48,210"


def test_chunks_start_at_one_frame_and_grow(rig):
    rig.say(SENTENCE * 2)
    sizes = [call["codes"].shape[1] - rig.bundle.lookahead_frames for call in rig.calls["codec"]]

    assert sizes[0] == 1
    assert sizes[-2] == 8
    assert sizes[:-2] == sorted(sizes[:-2])


def test_leading_silence_is_trimmed_and_words_move_with_it(make_rig, bundle, alone):
    def silence_three_chunks(arrays, outputs):
        if len(rig.calls["codec"]) <= 3:
            return {"audio": np.zeros_like(outputs["audio"])}
        return outputs

    rig = make_rig(faults={"codec": silence_three_chunks})
    trimmed = rig.say(SENTENCE).speech
    plain = alone(bundle, SENTENCE).speech

    assert onset(trimmed.audio, bundle.sample_rate) < 0.03 * bundle.sample_rate
    cut_s = plain.duration_s - trimmed.duration_s
    assert cut_s > 2 * bundle.frame_s
    assert trimmed.words[-1].start_s == pytest.approx(plain.words[-1].start_s - cut_s, abs=0.002)


@pytest.mark.parametrize("delay", [2, 4, 16])
def test_the_delay_is_the_checkpoints_and_skips_depth_and_codec(bundle, builtin_stages, delay):
    delayed = with_tts_config(bundle, audio_delay=delay * bundle.frame_s)
    rig = Rig(delayed, stages=builtin_stages)
    caller = rig.say(SENTENCE)

    assert len(rig.calls["temporal"]) == delay
    assert len(rig.calls["frame"]) == len(caller.frames)


def never_ask(arrays, outputs):
    return {**outputs, "word": np.zeros_like(outputs["word"])}


def test_the_built_in_voice_is_given_the_words_that_it_never_asks_for(bundle, builtin_stages):
    never_forced = with_tts_config(bundle, max_padding=10**6)
    faults = {"temporal": never_ask, "frame": never_ask}
    caller = Rig(never_forced, stages=builtin_stages, faults=faults).say("Your parcel is here.")

    assert caller.ending == "complete"
    assert len(caller.speech.words) == 4


def test_a_model_that_never_asks_for_a_word_is_stopped_as_a_runaway(bundle, builtin_stages):
    """With no codes for its phonemes, it has no prompter, as Kyutai's models have none."""
    never_forced = with_tts_config(bundle, max_padding=10**6)
    del never_forced.config["tts_config"]["phoneme_codes"]
    faults = {"temporal": never_ask, "frame": never_ask}
    rig = Rig(never_forced, stages=builtin_stages, faults=faults)
    caller = rig.say("Your parcel arrives tomorrow.")

    assert caller.ending == "runaway"
    assert caller.speech.duration_s < 6
    assert rig.engine.free_slots == 4


# Unusual text


@pytest.mark.parametrize("text", ["", "   ", "\n\t", "?!", "…", "\0", "- - - - - - - - - -"])
def test_text_with_nothing_to_say_ends_with_no_model_call(rig, text):
    caller = rig.say(text)

    assert caller.ending == "complete"
    assert len(caller.speech.audio) == 0
    assert not rig.calls


@pytest.mark.parametrize("text", ["No", "7.", "3个"])
def test_very_short_texts_stay_short(rig, text):
    for seed in range(10):
        caller = rig.say(text, seed=seed)
        assert caller.ending == "complete"
        assert 0.2 < caller.speech.duration_s < 3


def test_a_very_long_word_is_spoken_in_parts(rig):
    caller = rig.say("Your code is " + "k7" * 30)

    assert caller.ending == "complete"
    assert [len(word.text) for word in caller.speech.words[3:]] == [48, 12]


def test_text_past_the_limit_ends_its_own_stream_only(rig, bundle, alone):
    good = rig.open().write(SENTENCE, end=True)
    bad = rig.open().write("word " * 20_000)
    assert bad.ending is None

    bad.write("x")
    rig.run()

    assert isinstance(bad.ending, InvalidError)
    assert "100,000 characters" in str(bad.ending)
    assert good.frames == alone(bundle, SENTENCE).frames


def test_a_lone_surrogate_is_invalid(rig):
    assert "not valid UTF-8" in str(rig.say("caf\udce9").ending)
