"""The real engine and stages, under random starts, fragments, flushes, cancels, clock jumps and failures."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from helpers.rig import Rig
from helpers.support import SENTENCE, same_speech, wait_until
from tritone import BusyError, InternalError, StreamTimeoutError
from tritone_backend import LocalEngine
from tritone_backend.bundles.manifest import STAGES
from tritone_backend.engine.probe import Probe
from tritone_backend.runtimes import load_stage, load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Stages

SLOTS, WORDS = 3, ["Yes. ", "no ", "Well, go on! ", "", " ", "?! "]
ANY_CALLER = st.integers(0, 4)  # counted from the newest, so that some have ended


def test_the_slots_add_up_and_each_stream_ends_once(bundle, size):
    stages, seen = load_stages(bundle, Settings(slots=SLOTS)), set()

    class Callers(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            faults = {
                name: lambda arrays, outputs, name=name: self.fault(name, outputs)
                for name in vars(stages)
            }
            self.rig = Rig(
                bundle, SLOTS, faults=faults, stages=stages, max_queued_s=1, read_timeout_s=50
            )
            self.engine, self.callers, self.texts, self.armed = self.rig.engine, [], {}, {}

        def fault(self, stage, outputs):
            match self.armed.pop(stage, None):
                case "throw":
                    raise RuntimeError("out of memory")
                case "nan":
                    return outputs | {
                        "audio": outputs.get("audio", 0) * np.nan,
                        "garbled": [stage != "codec"],
                    }
                case "stall":
                    self.rig.now += 1000
                    self.engine.watch()
                case "swap":
                    self.cancel(0)
                    self.start(False)
            return outputs

        def pick(self, which):
            return self.callers[-1 - which % len(self.callers)]

        @rule(marks=st.booleans())
        def start(self, marks):
            with suppress(BusyError):
                self.callers.append(self.rig.open(marks))
                assert not self.engine.draining

        @precondition(lambda self: self.callers)
        @rule(
            which=ANY_CALLER,
            text=st.sampled_from([*WORDS, "\ud800"]),
            flush=st.booleans(),
            end=st.booleans(),
        )
        def write(self, which, text, flush, end):
            if not (caller := self.pick(which)).stream.text_ended:
                self.texts[caller] = self.texts.get(caller, "") + text
            caller.write(text, flush=flush, end=end)

        @precondition(lambda self: self.callers)
        @rule(which=ANY_CALLER)
        def cancel(self, which):
            self.engine.finish(self.pick(which).stream, "cancelled")

        @precondition(lambda self: self.callers)
        @rule(which=ANY_CALLER)
        def read(self, which):
            self.engine.read(self.pick(which).stream)

        @rule(seconds=st.sampled_from([0.1, 0.6, 31, 10**6]))
        def jump(self, seconds):
            self.rig.now += seconds
            self.engine.watch()

        @rule(
            stage=st.sampled_from(list(vars(stages))),
            how=st.sampled_from(["throw", "nan", "stall", "swap"]),
        )
        def arm(self, stage, how):
            self.armed[stage] = how

        @rule(draining=st.sampled_from([False, False, True]))
        def drain(self, draining):
            self.engine.draining = draining

        @rule(steps=st.integers(0, 16), chunks=st.integers(0, 2))
        def turn(self, steps, chunks):
            for work in [self.engine.step] * steps + [self.engine.decode] * chunks:
                work()

        @invariant()
        def accounts(self):
            live = [
                caller for caller in self.callers if caller.ending is None
            ]  # which checks for a second ending
            assert (
                len({caller.stream.slot for caller in live})
                == len(live)
                == SLOTS - self.engine.free_slots
            )
            assert self.engine.load().slots_in_use == len(live)

        def teardown(self):
            """Callers that do nothing more are all ended, and one that is complete has had every word."""
            for _ in range(4):
                self.rig.run()
                self.rig.now += 100
            assert self.engine.free_slots == SLOTS and all(caller.ending for caller in self.callers)
            for caller in self.callers:
                seen.add(getattr(caller.ending, "kind", caller.ending))
                if caller.ending == "complete":
                    words = [word for word in self.texts[caller].split() if word != "?!"]
                    assert [word.text for word in caller.speech.words] == words

    run_state_machine_as_test(
        Callers, settings=settings(max_examples=size(40, 1500), stateful_step_count=40)
    )
    assert seen == {"complete", "cancelled", "invalid", "timeout", "internal"}


def test_nan_in_a_row_ends_its_stream_alone_and_does_not_stay_in_the_slot(bundle):
    stages = [load_stage(bundle, name, Settings(slots=4)) for name in STAGES]
    rig = Rig(bundle, stages=Stages.chain(*stages))
    bad, good = (rig.open().write(SENTENCE, end=True) for _ in range(2))
    for _ in range(8):
        rig.turn()
    for state in stages[0].pool.values():
        if state.dtype.kind == "f":
            state[bad.stream.slot] = np.nan
    rig.run()
    assert isinstance(bad.ending, InternalError) and "not numbers" in str(bad.ending)
    assert same_speech(good.speech, rig.say(SENTENCE).speech)


def test_a_stream_waits_for_its_reader_and_then_times_out(bundle):
    rig = Rig(bundle, max_queued_s=1, read_timeout_s=100)
    slow, gone = (rig.open(marks=True).write(SENTENCE, end=True) for _ in range(2))
    rig.run()
    assert 1 <= slow.speech.duration_s < 1.7 and slow.ending is None
    while not slow.ending:
        rig.now += 10
        rig.engine.read(slow.stream)
        rig.run()
    assert same_speech(slow.speech, rig.say(SENTENCE).speech) and not any(
        output.late for output in slow.outputs
    )
    assert isinstance(gone.ending, StreamTimeoutError) and "not been read for 100 s" in str(
        gone.ending
    )


def test_a_gap_is_an_underrun_unless_the_text_was_late(bundle):
    rig = Rig(bundle)
    waiting = rig.open().write("One moment.", flush=True)
    rig.run()
    starved = rig.open().write(SENTENCE, end=True)
    while not starved.outputs:
        rig.turn()
    rig.now += 5
    rig.engine.step()
    assert rig.engine.load().headroom_seconds == 0
    waiting.write(" Found it.", end=True)
    rig.run()
    assert [sum(output.late for output in caller.outputs) for caller in (waiting, starved)] == [
        0,
        1,
    ]


def test_the_probe_gives_way_to_a_caller_and_only_a_lasting_failure_is_a_problem(bundle):
    def fault(arrays, outputs):
        return {"audio": outputs["audio"] * factor}

    rig, factor, answers = Rig(bundle, slots=1, faults={"codec": fault}), np.nan, []
    (probe := Probe(rig.engine)).ask(answers.append)
    assert rig.engine.load().slots_in_use == rig.engine.free_slots == 0
    assert (
        isinstance(rig.say("Hello.").ending, InternalError)
        and answers == [None]
        and not probe.problem
    )
    probe.refresh()
    rig.run()
    assert "not numbers" in str(probe.problem)
    factor = 1
    probe.ask(answers.append)
    rig.run()
    assert answers == [None, None] and not probe.problem


def test_a_fault_in_the_engine_itself_ends_its_streams_and_not_its_loops(bundle, monkeypatch):
    with LocalEngine(bundle, Settings(slots=1)) as local:
        with (
            monkeypatch.context() as patch,
            pytest.raises(InternalError, match="ZeroDivisionError"),
        ):
            patch.setattr(
                local._engine._scheduler, "_queue", lambda streams, now: 1 / 0 if streams else []
            )
            local.speak(SENTENCE)
        wait_until(lambda: local._engine.free_slots)
        assert local.speak("Hello.").reason == "complete"
