"""A failure ends the streams that it touched and no others, and the engine's health shows it."""

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_speech, wait_until
from tritone import BusyError, InternalError
from tritone_backend import LocalEngine
from tritone_backend.engine.probe import Probe
from tritone_backend.engine.scheduler import Scheduler
from tritone_backend.runtimes import load_stage
from tritone_backend.settings import Settings
from tritone_backend.stages import Stages


def test_a_failing_stage_ends_only_the_streams_in_that_call(make_rig):
    def fail_in_slots_1_and_2(arrays, outputs):
        slot = arrays["rows"][0]
        if slot == 1:
            raise RuntimeError("out of memory")
        if slot == 2:
            return {"audio": outputs["audio"] * np.nan}
        return outputs

    rig = make_rig(faults={"codec": fail_in_slots_1_and_2})
    good = rig.open().write(SENTENCE, end=True)
    raising = rig.open().write(SENTENCE, end=True)
    garbled = rig.open().write(SENTENCE, end=True)
    rig.run()

    assert good.ending == "complete"
    assert isinstance(raising.ending, InternalError)
    assert "out of memory" in str(raising.ending)
    assert "not numbers" in str(garbled.ending)
    assert rig.engine.free_slots == 4


def test_nan_in_a_row_ends_its_stream_alone_and_does_not_stay_in_the_slot(bundle):
    settings = Settings(slots=4)
    temporal = load_stage(bundle, "temporal", settings)
    depth = load_stage(bundle, "depth", settings)
    codec = load_stage(bundle, "codec", settings)
    rig = Rig(bundle, stages=Stages.chain(temporal, depth, codec))
    bad = rig.open().write(SENTENCE, end=True)
    good = rig.open().write(SENTENCE, end=True)
    for _ in range(8):
        rig.turn()

    for state in temporal.pool.values():
        if state.dtype.kind == "f":
            state[bad.stream.slot] = np.nan
    rig.run()

    assert isinstance(bad.ending, InternalError)
    assert "not numbers" in str(bad.ending)
    in_the_same_slot = rig.say(SENTENCE)
    assert same_speech(good.speech, in_the_same_slot.speech)


def test_a_slow_stage_sends_newcomers_away_and_a_hung_one_ends_every_stream(make_rig):
    seen = []

    def hang(arrays, outputs):
        for waited_s in (1.9, 2.1, 8.1):
            rig.now = waited_s
            rig.engine.watch()
            seen.append((type(probe.problem), type(waiting.ending)))
        return outputs

    rig = make_rig(faults={"codec": hang}, stall_timeout_s=8)
    probe = Probe(rig.engine)
    waiting = rig.open()
    rig.say("Hello.")

    nothing = type(None)
    assert seen == [(nothing, nothing), (BusyError, nothing), (InternalError, InternalError)]
    assert "the codec stage has not answered for 8 s" in str(waiting.ending)


def test_the_probe_gives_way_to_a_caller_and_only_a_lasting_failure_is_a_problem(make_rig):
    gain = np.nan
    rig = make_rig(slots=1, faults={"codec": lambda _, outputs: {"audio": outputs["audio"] * gain}})
    probe = Probe(rig.engine)
    answers = []

    probe.ask(answers.append)
    assert rig.engine.free_slots == 0
    assert rig.engine.load().slots_in_use == 0, "the probe is no caller"

    caller = rig.say("Hello.")
    assert isinstance(caller.ending, InternalError)
    assert answers == [None]
    assert probe.problem is None, "one failure may be a single stream's"

    probe.refresh()
    rig.run()
    assert "not numbers" in str(probe.problem)

    gain = 1
    probe.ask(answers.append)
    rig.run()
    assert answers == [None, None]
    assert probe.problem is None


def test_a_fault_in_the_engine_itself_ends_its_streams_and_not_its_loops(bundle, monkeypatch):
    def broken_rank(scheduler, streams, now):
        if streams:
            raise ZeroDivisionError
        return []

    with LocalEngine(bundle, Settings(slots=1)) as local:
        with monkeypatch.context() as patch:
            patch.setattr(Scheduler, "_rank", broken_rank)
            with pytest.raises(InternalError, match="ZeroDivisionError"):
                local.speak(SENTENCE)

        wait_until(lambda: local._engine.free_slots)
        assert local.speak("Hello.").reason == "complete"
