"""No listener runs dry, however many callers come. The stages take their time on a fake clock."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE
from tritone import BusyError
from tritone_backend.engine.policy import Policy
from tritone_backend.engine.profiles import policy
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import PROFILES, Settings
from tritone_loadtest.playback import play

THIRTY_WORDS = f"{SENTENCE} {SENTENCE} It will not take very long."
SLOTS = 16


@pytest.fixture(scope="module")
def many_slots(bundle):
    return load_stages(bundle, Settings(slots=SLOTS, float32=True))


def slow_core_codec_s(frames):
    """On a slow core, one frame alone costs twice as much as it does in a chunk of eight."""
    return 0.009 + 0.0065 * frames


def heard_underruns(caller):
    """By the load test's model of a player, which shares no code with the engine's own count."""
    audio = [output.audio for output in caller.outputs]
    arrivals = list(zip(caller.sent_at, audio, strict=True))
    return play(arrivals, caller.rig.bundle.sample_rate).underruns


def turn_with_free_steps(rig):
    """Steps have a core of their own and are far quicker, so they run until none is wanted."""
    return rig.engine.step() or rig.engine.decode()


@pytest.mark.parametrize("apart_s", [0, 0.05, 0.3])
@pytest.mark.parametrize(("profile", "cores"), [*((name, 1) for name in PROFILES), ("balanced", 2)])
def test_overload_refuses_newcomers_and_causes_no_underrun(
    bundle, many_slots, profile, cores, apart_s
):
    def codec_that_only_takes_time(operation, arrays):
        """Two streams that are decoded side by side slow each other by half."""
        rows = len(arrays["codes"])
        frames = arrays["codes"].shape[1] - bundle.lookahead_frames
        rig.now += (1 + rows) * slow_core_codec_s(frames)
        return {"audio": np.resize(np.float32([0.1, -0.1]), (rows, frames * bundle.frame_samples))}

    one_codec_worker = policy(Settings(profile=profile, no_inline_stages=True))
    one_codec_worker = replace(one_codec_worker, codec_batch=cores)
    stages = replace(many_slots, codec=codec_that_only_takes_time)
    rig = Rig(bundle, SLOTS, one_codec_worker, stages=stages)
    rig.say(THIRTY_WORDS)  # as a server warms up, which measures its costs

    began_at = rig.now
    admitted = []
    for seed in range(8):
        due_at = began_at + seed * apart_s
        while rig.now < due_at:
            if not turn_with_free_steps(rig):
                rig.now = due_at
        with suppress(BusyError):
            admitted.append(rig.open(seed=seed).write(THIRTY_WORDS, end=True))
    while turn_with_free_steps(rig):
        pass

    assert [heard_underruns(caller) for caller in admitted] == [0] * len(admitted)
    assert 2 <= len(admitted) < 8
    for caller in admitted:
        assert caller.ending == "complete"
        assert caller.speech.duration_s > 6
        assert not any(output.underrun for output in caller.outputs)


def test_a_burst_that_fills_the_machine_causes_no_underrun(bundle, many_slots):
    def take_time(arrays, outputs):
        rig.now += slow_core_codec_s(outputs["audio"].size / bundle.frame_samples)
        return outputs

    rig = Rig(bundle, SLOTS, Policy(), faults={"codec": take_time}, stages=many_slots)
    rig.say(SENTENCE * 2)

    callers = []
    with pytest.raises(BusyError, match="real-time"):
        for seed in range(SLOTS):
            callers.append(rig.open(seed=seed).write(" ".join([SENTENCE] * 3), end=True))
    while turn_with_free_steps(rig):
        pass

    assert len(callers) >= 6
    assert [heard_underruns(caller) for caller in callers] == [0] * len(callers)


def test_a_stream_that_could_not_be_kept_real_time_is_refused(make_rig, bundle):
    def take_three_tenths_of_real_time(arrays, outputs):
        rig.now += 0.3 * outputs["audio"].size / bundle.sample_rate
        return outputs

    rig = make_rig(faults={"codec": take_three_tenths_of_real_time})
    rig.say(SENTENCE)
    callers = [rig.open().write(SENTENCE, end=True) for _ in range(2)]
    with pytest.raises(BusyError, match="more than 2 streams real-time"):
        rig.open()

    rig.run()
    assert [caller.ending for caller in callers] == ["complete", "complete"]


def test_a_gap_is_an_underrun_unless_the_text_was_late(rig):
    waiting = rig.open().write("One moment.", flush=True)
    rig.run()
    starved = rig.open().write(SENTENCE, end=True)
    rig.run_until_heard(starved)

    rig.now += 5
    rig.engine.step()
    assert rig.engine.load().headroom_seconds == 0

    waiting.write(" Found it.", end=True)
    rig.run()
    assert sum(output.underrun for output in waiting.outputs) == 0
    assert sum(output.underrun for output in starved.outputs) == 1
