"""The real engine and stages, under random starts, text, cancels, clock jumps and failures."""

from contextlib import suppress
from functools import partial

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tritone import BusyError, TritoneError
from tritone_backend.engine.stream import StreamState

SLOTS = 3
STAGE_NAMES = ["temporal", "frame", "codec"]

TEXTS = st.sampled_from(["Yes. ", "no ", "Well, go on! ", "", " ", "?! ", "\ud800"])
FAULTS = st.sampled_from(["throw", "nan", "hang", "swap"])
ANY_CALLER = st.integers(0, 4)  # counted back from the newest, so that some have ended


class Callers(RuleBasedStateMachine):
    """Callers who do anything at any time, to an engine whose next stage call may go wrong."""

    def __init__(self, make_rig, endings):
        super().__init__()
        faults = {stage: partial(self.inject_fault, stage) for stage in STAGE_NAMES}
        self.rig = make_rig(slots=SLOTS, faults=faults, max_queued_s=1, read_timeout_s=50)
        self.engine = self.rig.engine
        self.endings = endings  # the kinds that any run has met
        self.callers = []
        self.texts = {}  # by caller
        self.next_fault = {}  # by stage

    def inject_fault(self, stage, arrays, outputs):
        match self.next_fault.pop(stage, None):
            case "throw":
                raise RuntimeError("out of memory")
            case "nan":
                audio = outputs.get("audio", 0) * np.nan
                return {**outputs, "audio": audio, "garbled": [stage != "codec"]}
            case "hang":
                self.rig.now += 1000
                self.engine.watch()
            case "swap":
                self.cancel(0)
                self.start(backpressure=False)
        return outputs

    def pick(self, which):
        return self.callers[-1 - which % len(self.callers)]

    @initialize(backpressure=st.booleans(), text=TEXTS, end=st.booleans())
    def start_the_first(self, backpressure, text, end):
        """Hypothesis leaves some rules out of each run, and a run needs text to test much."""
        self.start(backpressure)
        self.write(0, text, flush=False, end=end)

    @rule(backpressure=st.booleans())
    def start(self, backpressure):
        with suppress(BusyError):
            caller = self.rig.open(backpressure)
            self.callers.append(caller)
            self.texts[caller] = ""
            assert not self.engine.admission.draining

    @rule(which=ANY_CALLER, text=TEXTS, flush=st.booleans(), end=st.booleans())
    def write(self, which, text, flush, end):
        caller = self.pick(which)
        if not caller.stream.text.ended:
            self.texts[caller] += text
        caller.write(text, flush=flush, end=end)

    @rule(which=ANY_CALLER)
    def cancel(self, which):
        self.pick(which).cancel()

    @rule(which=ANY_CALLER)
    def read(self, which):
        self.engine.acknowledge_mark(self.pick(which).stream)

    @rule(seconds=st.sampled_from([0.1, 0.6, 31, 10**6]))
    def jump_the_clock(self, seconds):
        self.rig.now += seconds
        self.engine.watch()

    @rule(stage=st.sampled_from(STAGE_NAMES), fault=FAULTS)
    def plan_a_fault(self, stage, fault):
        self.next_fault[stage] = fault

    @rule(draining=st.sampled_from([False, False, True]))
    def drain(self, draining):
        self.engine.admission.draining = draining

    @rule(steps=st.integers(0, 16), chunks=st.integers(0, 2))
    def work(self, steps, chunks):
        for _ in range(steps):
            self.engine.step()
        for _ in range(chunks):
            self.engine.decode()

    @invariant()
    def each_open_stream_has_a_slot_of_its_own(self):
        # Reading `ending` also checks that no stream has ended twice.
        open_callers = [caller for caller in self.callers if caller.ending is None]
        slots = {caller.stream.slot for caller in open_callers}

        assert len(slots) == len(open_callers)
        assert self.engine.free_slots == SLOTS - len(open_callers)
        assert self.engine.load().slots_in_use == len(open_callers)

    @invariant()
    def a_stream_is_finished_once_its_caller_has_been_told(self):
        for caller in self.callers:
            is_finished = caller.stream.state is StreamState.FINISHED
            assert is_finished == (caller.ending is not None)

    def teardown(self):
        """Callers who do nothing more all end, and one that is complete has had every word."""
        for _ in range(4):
            self.rig.run()
            self.rig.now += 100
        assert self.engine.free_slots == SLOTS

        for caller in self.callers:
            ending = caller.ending
            assert ending is not None
            self.endings.add(ending.kind if isinstance(ending, TritoneError) else ending)

            if ending == "complete":
                written = [word for word in self.texts[caller].split() if word != "?!"]
                assert [word.text for word in caller.speech.words] == written


def test_the_slots_add_up_and_each_stream_ends_once(make_rig, size):
    endings = set()
    run_state_machine_as_test(
        lambda: Callers(make_rig, endings),
        settings=settings(max_examples=size(60, 1500), stateful_step_count=40),
    )
    assert endings == {"complete", "cancelled", "invalid", "timeout", "internal"}
