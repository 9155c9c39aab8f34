"""What shortens a newcomer's start. None of it may change the speech."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, same_speech
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.runtimes import load_stages, pooled
from tritone_backend.settings import Settings
from tritone_loadtest.prompts import SENTENCES

STREAMED = {"whole_text": False}
INSTRUCTION = "A calm voice, which is in no hurry at all to reach the end of any of its sentences."


def positions_read(rig):
    """By the temporal stage since this was last asked."""
    calls = [*rig.calls.pop("temporal", []), *rig.calls.pop("frame", [])]
    return sum(int(call["count"].sum()) for call in calls)


def as_on_a_gpu(bundle, slots):
    stages = load_stages(bundle, Settings(slots=slots, runtime="torch", device="cpu"))
    return Rig(bundle, slots, gpu_policy("latency", slots), stages=stages)


@pytest.mark.parametrize("whole", [False, True])
def test_qwen_reads_a_voice_language_and_instruction_once(tiny_custom, whole):
    rig = Rig(tiny_custom.bundle)
    options = {"voice": "ryan", "language": "de", "instruction": INSTRUCTION, "whole_text": whole}
    first = rig.say(SENTENCE, **options)
    read_at_first = positions_read(rig)
    again = rig.say(SENTENCE, **options)
    assert not rig.calls["temporal"] and (whole or rig.calls["frame"][0]["count"].tolist() == [[1]])
    assert read_at_first - positions_read(rig) > 25
    assert again.frames == first.frames

    for change in ({"voice": "aiden"}, {"language": "fr"}, {"instruction": INSTRUCTION + " Loud."}):
        assert (
            rig.say(SENTENCE, **options | change).frames
            == Rig(rig.bundle).say(SENTENCE, **options | change).frames
        )


def test_a_clones_transcript_is_read_once_in_each_mode(tiny_qwen):
    rig = Rig(tiny_qwen.bundle)
    for whole in (False, True):
        expected = Rig(rig.bundle).say(SENTENCE, voice="ada", whole_text=whole)
        reads = []
        for _ in range(2):
            assert rig.say(SENTENCE, voice="ada", whole_text=whole).frames == expected.frames
            reads.append(positions_read(rig))
        assert reads[0] - reads[1] == 8 + len(rig.engine.voices.tensors(0)["transcript"])


@pytest.mark.parametrize("name", ["tiny_custom", "tiny_large"])
def test_a_prefix_that_the_stage_has_dropped_is_read_again(request, name, monkeypatch):
    bundle = request.getfixturevalue(name).bundle
    expected = Rig(bundle).say(SENTENCE)
    monkeypatch.setitem(pooled.KEPT_ROWS, "temporal", 0)
    rig = Rig(bundle)
    for _ in range(2):
        assert rig.say(SENTENCE).frames == expected.frames
    assert (
        sum(
            call.get("resume", np.zeros(1)).any()
            for call in rig.calls["temporal"] + rig.calls["frame"]
        )
        == 1
    )


def test_a_prefix_that_turned_to_nan_is_not_kept(tiny_custom):
    def poisoned_once(operation, arrays):
        poison = poisons.pop() if poisons else 1
        return stages.temporal(
            operation, arrays | {"speaker": arrays["speaker"] * np.float32(poison)}
        )

    stages, poisons = load_stages(tiny_custom.bundle, Settings(slots=4, float32=True)), [np.nan]
    rig = Rig(tiny_custom.bundle, stages=replace(stages, temporal=poisoned_once))
    assert "not numbers" in str(rig.say(SENTENCE).ending)
    assert rig.say(SENTENCE).frames == Rig(rig.bundle).say(SENTENCE).frames


@pytest.mark.parametrize("name", ["tiny_custom", "tiny_pocket", "tiny_large", "tiny_small"])
def test_newcomers_share_their_prompts_beside_a_listener_and_each_equals_itself_alone(
    request, name
):
    bundle = request.getfixturevalue(name).bundle
    rig, texts = as_on_a_gpu(bundle, 6), [SENTENCE, "Yes, of course.", SENTENCES[1], SENTENCES[2]]
    callers = [rig.open(seed=0).write(texts[0], end=True)]
    while not callers[0].outputs:
        rig.turn()
    callers += [
        rig.open(seed=seed).write(text, end=True) for seed, text in enumerate(texts) if seed
    ]
    rig.run()

    prompts = [
        call["count"]
        for call in rig.calls["temporal"] + rig.calls["frame"]
        if call["count"].max() > 1
    ]
    has_room_in_its_ring = name != "tiny_small"
    assert any(len(np.unique(counts)) > 1 for counts in prompts) == has_room_in_its_ring
    assert {call["codes"].shape[1] for call in rig.calls["codec"]} <= {1, 2, 4, 8}
    for seed, (text, caller) in enumerate(zip(texts, callers, strict=True)):
        alone = Rig(bundle).say(text, seed=seed)
        assert same_frames(caller, alone) and same_speech(caller.speech, alone.speech)


def test_a_silent_first_frame_is_decoded_with_the_next_on_a_gpu(tiny_custom):
    rig = as_on_a_gpu(tiny_custom.bundle, 1)
    rig.say(SENTENCE, **STREAMED)
    assert rig.calls["codec"][0]["codes"].shape[1] == 2


@pytest.mark.parametrize("context", [21, 60])
@pytest.mark.parametrize("name", ["tiny_large", "tiny_small"])
def test_kyutais_shortcuts_give_the_frames_of_a_step_a_call(request, name, context):
    """The torch runtime takes a longer ring with no new export. The 0.75B's voice fills the shorter one."""

    def rig_for(bundle):
        return Rig(
            bundle, stages=load_stages(bundle, Settings(slots=4, runtime="torch", device="cpu"))
        )

    bundle = request.getfixturevalue(name).bundle
    bundle = replace(bundle, config=bundle.config | {"context": context})
    plain_stages = bundle.stages | {"depth": {"step": bundle.stages["depth"]["step"]}}
    plain = rig_for(
        replace(bundle, config=bundle.config | {"prefill_chunk": None}, stages=plain_stages)
    )
    expected = plain.say(SENTENCE, guidance=2.5)
    assert len(plain.calls["temporal"]) == 16

    rig = rig_for(bundle)
    rig.say("Something else.", guidance=2.5)
    rig.calls.clear()
    assert rig.say(SENTENCE, guidance=2.5).frames == expected.frames
    assert [call["uniform"].shape[1] for call in rig.calls["frame"][:3]] == [
        1,
        1,
        bundle.config["codebooks"],
    ]
    assert positions_read(rig) == len(plain.calls["temporal"]) + len(plain.calls["frame"]) - 3
    assert rig.say(SENTENCE, guidance=1.5).frames == plain.say(SENTENCE, guidance=1.5).frames
    if context == 60:
        assert len(rig.calls["temporal"]) <= 8


def test_words_that_come_late_in_a_read_do_not_spoil_kyutais_prefix(tiny_large):
    """Brackets have no tokens. They take their turn in a read, and give the word machine nothing."""
    text, stages = (
        "Yes, it is here.",
        load_stages(tiny_large.bundle, Settings(slots=4, float32=True)),
    )
    expected = Rig(tiny_large.bundle).say(text, normalize=False).frames
    for count in range(10):
        rig = Rig(tiny_large.bundle, stages=stages)
        for _ in ("a prefix that is new to the engine", "one that it has kept"):
            assert rig.say("() " * count + text, normalize=False).frames == expected


def test_a_text_only_step_rides_in_another_streams_frame(tiny_large):
    rig = Rig(tiny_large.bundle)
    listener = rig.open().write(SENTENCE * 2, end=True)
    while not listener.outputs:
        rig.turn()
    rig.calls.clear()
    newcomer = rig.open(seed=2).write(SENTENCE, end=True)
    while newcomer.ending is None:
        rig.now += 1  # the listener is always dry, so its frames go first
        rig.turn()
    assert len(rig.calls["frame"][0]["rows"]) == 2
    assert newcomer.frames == Rig(rig.bundle).say(SENTENCE, seed=2).frames


def test_kyutais_click_is_silenced_in_each_take_and_words_keep_their_places(tiny):
    def click_then_tone(arrays, outputs):
        frames = arrays["codes"].shape[1]
        made[0] = frames if arrays["fresh"][0] else made[0] + frames
        levels = np.where(np.arange(made[0] - frames, made[0]) < 2, 0.9, 0.25).astype(np.float32)
        return {"audio": np.repeat(levels, 1920)[None]}

    rig, made = Rig(tiny.bundle, faults={"codec": click_then_tone}), [0]
    caller = rig.open().write("One.", flush=True).write("Two.", end=True)
    rig.run()
    audio, (first, second) = caller.speech.audio, caller.speech.words
    assert set(audio.tolist()) == {0, 8192}
    assert first.start_s == pytest.approx(0.01, abs=0.002)
    onset = np.flatnonzero(np.diff(audio) > 0)[-1] + 1
    assert second.start_s == pytest.approx(onset / 24_000, abs=0.002)


def test_text_that_comes_all_at_once_is_read_whole_where_its_maker_does_so(tiny_custom, tiny_qwen):
    for bundle, reads_whole in ((tiny_custom.bundle, True), (tiny_qwen.bundle, False)):
        rig = Rig(bundle)
        frames = {whole: rig.say(SENTENCE, whole_text=whole).frames for whole in (True, False)}
        assert frames[True] != frames[False]
        assert rig.say(SENTENCE).frames == frames[reads_whole]

        late = rig.open()
        rig.run()
        late.write(SENTENCE, end=True)
        in_fragments = rig.open().write(SENTENCE[:9]).write(SENTENCE[9:], end=True)
        rig.run()
        assert (late.frames, in_fragments.frames) == (frames[reads_whole], frames[False])
