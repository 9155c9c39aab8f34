import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, same_speech
from tritone import BusyError, InternalError, InvalidError, StreamTimeoutError
from tritone_backend.engine.scheduler import Policy
from tritone_loadtest.playback import onset, play

TEXTS = [
    SENTENCE,
    "Yes.",
    "It costs 48,210 euros, or so I hear!",
    "A short one",
    "Would you like tea, or coffee?",
]


@pytest.fixture
def rig(bundle):
    return Rig(bundle)


def test_streamed_text_equals_whole_text(rig):
    text = "Your appointment, at 12.75 Main Street,  is confirmed"
    whole = rig.say(text)
    for size in (1, 3, 7, 20):
        caller = rig.open()
        for start in range(0, len(text), size):
            caller.write(text[start : start + size])
            rig.run()
        assert caller.outputs, "speech starts before the text ends"
        caller.write("", end=True)
        rig.run()
        assert caller.frames == whole.frames
        assert same_speech(caller.speech, whole.speech)


def test_speech_depends_on_the_seed_and_the_text(rig):
    frames = rig.say(SENTENCE).frames
    assert frames != rig.say(SENTENCE, seed=2).frames
    assert frames != rig.say(SENTENCE.replace("line", "boat")).frames
    assert (
        rig.say(SENTENCE, temperature=0).frames == rig.say(SENTENCE, temperature=0, seed=2).frames
    )


@pytest.mark.parametrize("codec_batch", [1, 4])
def test_a_stream_in_a_busy_batch_equals_itself_alone(any_bundle, codec_batch):
    solo, rig = (
        Rig(any_bundle, slots=1),
        Rig(any_bundle, slots=10, policy=Policy(codec_batch=codec_batch)),
    )
    chance, waiting, writing, callers = random.Random(0), list(enumerate(TEXTS * 2)), [], []
    voices = any_bundle.voices * len(waiting)
    while waiting or writing:
        if waiting and chance.random() < 0.4:
            seed, text = waiting.pop()
            callers.append((rig.open(seed=seed, voice=voices[seed]), text, seed))
            writing.append((callers[-1][0], list(text)))
        for caller, letters in writing:
            if chance.random() < 0.3:  # otherwise it stalls
                count = chance.randint(1, 9)
                caller.write("".join(letters[:count]), end=count >= len(letters))
                del letters[:count]
        writing = [(caller, letters) for caller, letters in writing if letters]
        rig.turn()
    rig.run()

    batches = [call["rows"] for call in rig.calls["frame"]]
    assert max(map(len, batches)) >= (
        3 if any_bundle.family in ("pocket", "qwen") else 4
    )  # their takes are short
    assert any(np.diff(rows).max(initial=1) > 1 for rows in batches), (
        "a frozen row lay inside a batch"
    )
    assert (max(len(call["rows"]) for call in rig.calls["codec"]) > 1) == (codec_batch > 1)
    for caller, text, seed in callers:
        alone = solo.say(text, seed=seed, voice=voices[seed])
        assert same_frames(caller, alone)
        assert same_speech(caller.speech, alone.speech)


def test_two_voices_that_start_in_the_same_step_keep_apart(any_bundle):
    rig, voices = (
        Rig(any_bundle, policy=Policy(codec_batch=2)),
        [any_bundle.voices[0], any_bundle.voices[-1]],
    )
    callers = [rig.open(voice=voice).write("Your table is ready.", end=True) for voice in voices]
    rig.run()
    assert max(len(call["rows"]) for call in rig.calls["frame"]) == 2
    assert same_frames(*callers) == (len(any_bundle.voices) == 1)
    for caller, voice in zip(callers, voices, strict=True):
        assert same_speech(
            caller.speech, Rig(any_bundle, slots=1).say("Your table is ready.", voice=voice).speech
        )


def test_a_reused_slot_equals_a_fresh_one(any_bundle):
    fresh, rig = Rig(any_bundle, slots=1).say(SENTENCE), Rig(any_bundle, slots=1)
    cut = rig.open(voice=any_bundle.voices[-1]).write(TEXTS[2] * 3, end=True)
    for _ in range(40):
        rig.turn()
    rig.engine.finish(cut.stream, "cancelled")
    again = rig.say(SENTENCE)
    assert again.frames == fresh.frames
    assert np.array_equal(again.speech.audio, fresh.speech.audio)


def test_a_cancelled_stream_frees_its_slot_and_hears_no_more(bundle):
    rig = Rig(bundle, slots=1)
    caller = rig.open().write(SENTENCE, end=True)
    while not caller.outputs:
        rig.turn()
    with pytest.raises(BusyError, match="all 1 slots"):
        rig.open()
    for _ in range(2):
        rig.engine.finish(caller.stream, "cancelled")
    assert rig.engine.free_slots == 1
    assert rig.say("Next.").ending == "complete"
    assert caller.ending == "cancelled"


@pytest.mark.parametrize("stage", ["frame", "codec"])
def test_a_slot_can_change_hands_in_the_middle_of_a_call(bundle, stage):
    def swap(arrays, outputs):
        if len(rig.calls[stage]) == 3:
            rig.engine.finish(first.stream, "cancelled")
            second.append(rig.open().write(SENTENCE, end=True))
        return outputs

    rig, second = Rig(bundle, slots=1, faults={stage: swap}), []
    first = rig.open().write(TEXTS[2], end=True)
    rig.run()
    assert first.ending == "cancelled"
    assert np.array_equal(second[0].speech.audio, Rig(bundle).say(SENTENCE).speech.audio)


def test_a_flush_speaks_the_held_words_and_the_clock_runs_on(rig):
    first = rig.say("Let me check")
    caller = rig.open().write("Let me check", flush=True)
    rig.run()
    assert caller.frames == first.frames
    assert caller.events[-1] == {"type": "flushed"} and caller.ending is None
    caller.write(" Found it.", end=True)
    rig.run()
    found = caller.speech.words[3]
    assert (found.text, found.start_char) == ("Found", 13)
    assert found.start_s == pytest.approx(first.speech.duration_s, abs=0.001)


def test_each_flush_is_acknowledged(rig):
    caller = (
        rig.open().write("", flush=True).write("One", flush=True).write("", flush=True, end=True)
    )
    rig.run()
    assert [event["type"] for event in caller.events] == [
        "flushed",
        "word",
        "flushed",
        "flushed",
        "end",
    ]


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
def test_held_text_is_flushed_after_the_limit(rig, text, options, after_s, flushed):
    caller = rig.open(**options).write(text)
    rig.now += after_s
    caller.write("")  # keeps the stream alive, and holds nothing back
    rig.run()
    assert (caller.frames == rig.say(text).frames) == flushed
    assert caller.ending is None


def test_a_silent_caller_times_out_unless_it_sends_empty_fragments(rig):
    silent, patient = rig.open().write("One moment"), rig.open().write("One moment")
    for _ in range(2):
        rig.now += 20
        patient.write("")
        rig.run()
    assert isinstance(silent.ending, StreamTimeoutError)
    assert patient.ending is None and rig.engine.free_slots == 3


@pytest.mark.parametrize("text", ["", "   ", "\n\t", "?!", "…", "\0", "- - - - - - - - - -"])
def test_text_with_nothing_to_say_ends_with_no_model_call(rig, text):
    caller = rig.say(text)
    assert (caller.ending, len(caller.speech.audio), dict(rig.calls)) == ("complete", 0, {})


def test_words_carry_the_callers_spelling_and_come_no_later_than_their_audio(rig):
    text = "  Café “menus” cost 48,210 euros - really."
    caller, sent_s = rig.say(text), 0
    for output in caller.outputs:
        assert all(
            event["start_s"] >= sent_s - 0.001 for event in output.events if event["type"] == "word"
        )
        sent_s += len(output.audio) / rig.bundle.sample_rate
    words = caller.speech.words
    assert [word.text for word in words] == [
        "Café",
        "“menus”",
        "cost",
        "48,210",
        "euros",
        "really.",
    ]
    assert all(text[word.start_char : word.end_char] == word.text for word in words)
    lengths = np.diff([*(word.start_s for word in words), sent_s])
    assert lengths.min() > 0.1 and lengths.argmax() == 3


def test_chunks_start_at_one_frame_and_grow(rig):
    rig.say(SENTENCE * 2)
    sizes = [call["codes"].shape[1] - rig.bundle.lookahead_frames for call in rig.calls["codec"]]
    assert sizes[0] == 1 and sizes[-2] == 8 and sizes[:-2] == sorted(sizes[:-2])


def test_leading_silence_is_trimmed_and_words_move_with_it(bundle):
    def silence(arrays, outputs):
        return {"audio": outputs["audio"] * (len(rig.calls["codec"]) > 3)}

    rig = Rig(bundle, faults={"codec": silence})
    trimmed, plain = rig.say(SENTENCE).speech, Rig(bundle).say(SENTENCE).speech
    assert onset(trimmed.audio, bundle.sample_rate) < 0.03 * bundle.sample_rate
    cut_s = plain.duration_s - trimmed.duration_s
    assert cut_s > 2 * bundle.frame_s
    assert trimmed.words[-1].start_s == pytest.approx(plain.words[-1].start_s - cut_s, abs=0.002)


@pytest.mark.parametrize("delay", [2, 4, 16])
def test_the_delay_is_the_checkpoints_and_skips_depth_and_codec(bundle, delay):
    settings = bundle.config["tts_config"] | {"audio_delay": delay * bundle.frame_s}
    rig = Rig(replace(bundle, config=bundle.config | {"tts_config": settings}))
    caller = rig.say(SENTENCE)
    assert len(rig.calls["temporal"]) == delay
    assert len(rig.calls["frame"]) == len(caller.frames)


def test_a_model_that_never_asks_for_a_word_is_stopped_as_a_runaway(bundle):
    settings = bundle.config["tts_config"] | {"max_padding": 10**6}
    stuck = dict.fromkeys(
        ("temporal", "frame"), lambda arrays, outputs: outputs | {"word": outputs["word"] * 0}
    )
    rig = Rig(replace(bundle, config=bundle.config | {"tts_config": settings}), faults=stuck)
    caller = rig.say("Your parcel arrives tomorrow.")
    assert caller.ending == "runaway"
    assert caller.speech.duration_s < 6 and rig.engine.free_slots == 4


@pytest.mark.parametrize("text", ["No", "7.", "3个"])
def test_very_short_texts_stay_short(rig, text):
    for seed in range(10):
        caller = rig.say(text, seed=seed)
        assert caller.ending == "complete" and 0.2 < caller.speech.duration_s < 3


def test_a_very_long_word_is_spoken_in_pieces(rig):
    caller = rig.say("Your code is " + "k7" * 30)
    assert caller.ending == "complete"
    assert [len(word.text) for word in caller.speech.words[3:]] == [48, 12]


def test_text_past_the_limit_ends_its_own_stream_only(rig):
    good, bad = rig.open().write(SENTENCE, end=True), rig.open().write("word " * 20_000)
    assert bad.ending is None
    bad.write("x")
    rig.run()
    assert isinstance(bad.ending, InvalidError) and "100,000 characters" in str(bad.ending)
    assert good.frames == rig.say(SENTENCE).frames


def test_a_lone_surrogate_is_invalid(rig):
    assert "not valid UTF-8" in str(rig.say("caf\udce9").ending)


def test_a_failing_stage_ends_only_the_streams_in_that_call(bundle):
    def fault(arrays, outputs):
        if arrays["rows"][0] == 1:
            raise RuntimeError("out of memory")
        return {"audio": outputs["audio"] * (np.nan if arrays["rows"][0] == 2 else 1)}

    rig = Rig(bundle, faults={"codec": fault})
    good, raising, garbled = (rig.open().write(SENTENCE, end=True) for _ in range(3))
    rig.run()
    assert good.ending == "complete" and rig.engine.free_slots == 4
    assert isinstance(raising.ending, InternalError) and "out of memory" in str(raising.ending)
    assert "not numbers" in str(garbled.ending)


def test_a_stream_that_could_not_be_kept_real_time_is_refused(bundle):
    def slow(arrays, outputs):
        rig.now += 0.3 * outputs["audio"].size / bundle.sample_rate
        return outputs

    rig = Rig(bundle, faults={"codec": slow})
    rig.say(SENTENCE)
    callers = [rig.open().write(SENTENCE, end=True) for _ in range(2)]
    with pytest.raises(BusyError, match="more than 2 streams real-time"):
        rig.open()
    rig.run()
    assert [caller.ending for caller in callers] == ["complete"] * 2


def test_a_burst_that_fills_the_machine_causes_no_underrun(bundle):
    def costly(
        arrays, outputs
    ):  # as on a slow core, where one frame alone costs twice its share of eight
        rig.now += 0.009 + 0.0065 * outputs["audio"].size / bundle.frame_samples
        sent_at[rig.callers[arrays["rows"][0]]].append(rig.now)
        return outputs

    rig, sent_at, callers = Rig(bundle, slots=16, faults={"codec": costly}), defaultdict(list), []
    rig.say(SENTENCE * 2)
    with pytest.raises(BusyError, match="real-time"):
        for seed in range(16):
            callers.append(rig.open(seed=seed).write(" ".join([SENTENCE] * 3), end=True))
    while rig.engine.step() or rig.engine.decode():
        pass
    assert len(callers) >= 6
    for caller in callers:
        chunks = [output.audio for output in caller.outputs[:-1]]
        assert (
            play(
                list(zip(sent_at[caller][-len(chunks) :], chunks, strict=True)), bundle.sample_rate
            ).underruns
            == 0
        )
