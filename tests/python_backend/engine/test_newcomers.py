"""The shortcuts that bring a newcomer's first audio sooner. None of them may change the speech."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, same_speech
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.runtimes import load_stages, pooled
from tritone_backend.settings import Settings
from tritone_loadtest.prompts import SENTENCES

INSTRUCTION = "A calm voice, which is in no hurry at all to reach the end of any of its sentences."


def model_calls(rig):
    return rig.calls["temporal"] + rig.calls["frame"]


def pop_positions_read(rig):
    """How many positions the temporal stage has read since this was last asked."""
    positions = sum(int(call["count"].sum()) for call in model_calls(rig))
    rig.calls.clear()
    return positions


def on_torch(bundle, slots=4, policy=None):
    stages = load_stages(bundle, Settings(slots=slots, runtime="torch", device="cpu"))
    return Rig(bundle, slots, policy, stages=stages)


def as_on_a_gpu(bundle, slots):
    return on_torch(bundle, slots, gpu_policy("latency", slots))


# Cached prefixes


@pytest.mark.parametrize("whole_text", [False, True])
def test_qwen_reads_a_voice_language_and_instruction_once(tiny_custom, whole_text):
    rig = Rig(tiny_custom.bundle)
    options = {
        "voice": "ryan",
        "language": "de",
        "instruction": INSTRUCTION,
        "whole_text": whole_text,
    }
    first = rig.say(SENTENCE, **options)
    read_at_first = pop_positions_read(rig)

    again = rig.say(SENTENCE, **options)
    assert again.frames == first.frames
    assert not rig.calls["temporal"]
    if not whole_text:
        assert rig.calls["frame"][0]["count"].tolist() == [[1]]
    assert read_at_first - pop_positions_read(rig) > 25

    for change in ({"voice": "aiden"}, {"language": "fr"}, {"instruction": INSTRUCTION + " Loud."}):
        changed = {**options, **change}
        with_nothing_cached = Rig(rig.bundle).say(SENTENCE, **changed)
        assert rig.say(SENTENCE, **changed).frames == with_nothing_cached.frames


def test_a_clones_transcript_is_read_once_in_each_mode(tiny_qwen):
    rig = Rig(tiny_qwen.bundle)
    transcript = rig.engine.voices.tensors(0)["transcript"]

    for whole_text in (False, True):
        expected = Rig(rig.bundle).say(SENTENCE, voice="ada", whole_text=whole_text)
        positions = []
        for _ in range(2):
            assert rig.say(SENTENCE, voice="ada", whole_text=whole_text).frames == expected.frames
            positions.append(pop_positions_read(rig))
        assert positions[0] - positions[1] == 8 + len(transcript)


@pytest.mark.parametrize("name", ["tiny_custom", "tiny_large"])
def test_a_prefix_that_the_stage_has_dropped_is_read_again(request, name, alone, monkeypatch):
    bundle = request.getfixturevalue(name).bundle
    expected = alone(bundle, SENTENCE)
    monkeypatch.setitem(pooled.KEPT_ROWS, "temporal", 0)

    rig = Rig(bundle)
    for _ in range(2):
        assert rig.say(SENTENCE).frames == expected.frames

    resumed = [call for call in model_calls(rig) if np.any(call.get("resume", 0))]
    assert len(resumed) == 1


def test_a_prefix_that_turned_to_nan_is_not_kept(tiny_custom, alone):
    bundle = tiny_custom.bundle
    stages = load_stages(bundle, Settings(slots=4, float32=True))

    def poison_the_first_call(operation, arrays):
        if len(rig.calls["temporal"]) == 1:
            arrays = {**arrays, "speaker": arrays["speaker"] * np.float32(np.nan)}
        return stages.temporal(operation, arrays)

    rig = Rig(bundle, stages=replace(stages, temporal=poison_the_first_call))
    assert "not numbers" in str(rig.say(SENTENCE).ending)
    assert rig.say(SENTENCE).frames == alone(bundle, SENTENCE).frames


def test_words_that_come_late_in_a_read_do_not_spoil_kyutais_prefix(tiny_large, alone):
    """Brackets have no tokens. They take their turn in a read, and add nothing to speak."""
    bundle = tiny_large.bundle
    text = "Yes, it is here."
    expected = alone(bundle, text, normalize=False).frames
    stages = load_stages(bundle, Settings(slots=4, float32=True))

    for brackets in range(10):
        rig = Rig(bundle, stages=stages)
        with_a_new_prefix = rig.say("() " * brackets + text, normalize=False)
        with_a_cached_prefix = rig.say("() " * brackets + text, normalize=False)
        assert with_a_new_prefix.frames == expected
        assert with_a_cached_prefix.frames == expected


# Shared calls


@pytest.mark.parametrize("name", ["tiny_custom", "tiny_pocket", "tiny_large", "tiny_small"])
def test_newcomers_share_their_prompts_beside_a_listener_and_each_equals_itself_alone(
    request, name, alone
):
    bundle = request.getfixturevalue(name).bundle
    texts = [SENTENCE, "Yes, of course.", SENTENCES[1], SENTENCES[2]]
    rig = as_on_a_gpu(bundle, slots=6)
    callers = [rig.open(seed=0).write(texts[0], end=True)]
    rig.run_until_heard(callers[0])
    for seed in (1, 2, 3):
        callers.append(rig.open(seed=seed).write(texts[seed], end=True))
    rig.run()

    prefills = [call["count"] for call in model_calls(rig) if call["count"].max() > 1]
    shared_a_prefill = any(len(np.unique(counts)) > 1 for counts in prefills)
    has_room_in_its_ring = name != "tiny_small"
    assert shared_a_prefill == has_room_in_its_ring
    assert {call["codes"].shape[1] for call in rig.calls["codec"]} <= {1, 2, 4, 8}

    for seed, caller in enumerate(callers):
        expected = alone(bundle, texts[seed], seed=seed)
        assert same_frames(caller, expected)
        assert same_speech(caller.speech, expected.speech)


def test_a_silent_first_frame_is_decoded_with_the_next_on_a_gpu(tiny_custom):
    rig = as_on_a_gpu(tiny_custom.bundle, slots=1)
    rig.run_until_heard(rig.open(whole_text=False).write(SENTENCE, end=True))

    first_chunk = rig.calls["codec"][0]["codes"]
    assert first_chunk.shape[1] == 2


def test_a_text_only_step_rides_in_another_streams_frame(tiny_large, alone):
    rig = Rig(tiny_large.bundle)
    listener = rig.open().write(SENTENCE * 2, end=True)
    rig.run_until_heard(listener)
    rig.calls.clear()

    newcomer = rig.open(seed=2).write(SENTENCE, end=True)
    while newcomer.ending is None:
        rig.now += 1  # the listener is always dry, so its frames go first
        rig.turn()

    assert len(rig.calls["frame"][0]["rows"]) == 2
    assert newcomer.frames == alone(rig.bundle, SENTENCE, seed=2).frames


# Shortcuts of one family


def without_shortcuts(bundle):
    """The same Kyutai model, with one step in each call and every codebook in each frame."""
    config = {**bundle.config, "prefill_chunk": None}
    stages = {**bundle.stages, "depth": {"step": bundle.stages["depth"]["step"]}}
    return replace(bundle, config=config, stages=stages)


@pytest.mark.parametrize("context", [21, 60])
@pytest.mark.parametrize("name", ["tiny_large", "tiny_small"])
def test_kyutais_shortcuts_give_the_frames_of_a_step_a_call(request, name, context):
    """The torch runtime takes a longer ring with no new export.

    The 0.75B's voice fills the shorter one.
    """
    bundle = request.getfixturevalue(name).bundle
    bundle = replace(bundle, config={**bundle.config, "context": context})
    plain = on_torch(without_shortcuts(bundle))
    expected = plain.say(SENTENCE, guidance=2.5)
    assert len(plain.calls["temporal"]) == 16

    rig = on_torch(bundle)
    rig.say("Something else.", guidance=2.5)  # caches the prefix
    rig.calls.clear()
    assert rig.say(SENTENCE, guidance=2.5).frames == expected.frames

    codebooks_made = [call["uniform"].shape[1] for call in rig.calls["frame"][:3]]
    assert codebooks_made == [1, 1, bundle.config["codebooks"]]
    prefix_length = 3
    assert pop_positions_read(rig) == len(model_calls(plain)) - prefix_length

    assert rig.say(SENTENCE, guidance=1.5).frames == plain.say(SENTENCE, guidance=1.5).frames
    if context == 60:
        assert len(rig.calls["temporal"]) <= 8


def test_kyutais_click_is_silenced_in_each_generation_and_words_keep_their_places(tiny):
    decoded = 0  # of the current generation's frames

    def two_loud_frames_and_then_a_level(arrays, outputs):
        nonlocal decoded
        first = 0 if arrays["fresh"][0] else decoded
        decoded = first + arrays["codes"].shape[1]
        levels = np.where(np.arange(first, decoded) < 2, 0.9, 0.25).astype(np.float32)
        return {"audio": np.repeat(levels, 1920)[None]}

    rig = Rig(tiny.bundle, faults={"codec": two_loud_frames_and_then_a_level})
    caller = rig.open().write("One.", flush=True).write("Two.", end=True)
    rig.run()

    audio = caller.speech.audio
    assert set(audio.tolist()) == {0, 8192}

    one, two = caller.speech.words
    second_onset = np.flatnonzero(np.diff(audio) > 0)[-1] + 1
    assert one.start_s == pytest.approx(0.003, abs=0.001)
    assert two.start_s == pytest.approx(second_onset / 24_000, abs=0.002)


@pytest.mark.parametrize(("name", "reads_whole"), [("tiny_custom", True), ("tiny_qwen", False)])
def test_text_that_comes_all_at_once_is_read_whole_where_the_reference_package_does_so(
    request, name, reads_whole
):
    rig = Rig(request.getfixturevalue(name).bundle)
    whole = rig.say(SENTENCE, whole_text=True).frames
    streamed = rig.say(SENTENCE, whole_text=False).frames
    assert whole != streamed

    expected = whole if reads_whole else streamed
    assert rig.say(SENTENCE).frames == expected

    late = rig.open()
    rig.run()
    late.write(SENTENCE, end=True)
    in_fragments = rig.open().write(SENTENCE[:9]).write(SENTENCE[9:], end=True)
    rig.run()
    assert late.frames == expected
    assert in_fragments.frames == streamed
