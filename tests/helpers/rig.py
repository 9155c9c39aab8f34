"""The real engine and stages, run by hand on a clock that only a test moves."""

from collections import defaultdict

import numpy as np

from tritone._speech import join_chunks, make_chunk
from tritone_backend.engine.engine import Engine
from tritone_backend.runtimes import load_stage, load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Stages


class Caller:
    """One stream of a `Rig`, and all that it was sent."""

    def __init__(self, rig, options, backpressure, context):
        self.rig = rig
        self.outputs = []
        self.sent_at = []  # the rig's time at each output
        self.frames = []  # those that the codec decoded for it

        checked = rig.engine.check({"seed": 1, **options})
        self.stream = rig.engine.open(
            checked, self._receive, context=context, backpressure=backpressure
        )

    def _receive(self, output):
        self.outputs.append(output)
        self.sent_at.append(self.rig.now)

    def write(self, text, **flags):
        self.rig.engine.write(self.stream, text, **flags)
        return self

    def cancel(self):
        self.rig.engine.finish(self.stream, "cancelled")

    @property
    def events(self):
        return [event for output in self.outputs for event in output.events]

    @property
    def speech(self):
        rate = self.rig.bundle.sample_rate
        return join_chunks(make_chunk(output.audio, rate, output.events) for output in self.outputs)

    @property
    def ending(self):
        """Its reason or its error, or None while it is open."""
        finals = [output for output in self.outputs if output.final]
        if not finals:
            return None

        last = self.outputs[-1]
        assert len(finals) == 1 and finals[0] is last, "a stream ends once, with its last output"
        return last.error or last.events[0]["reason"]


class Rig:
    """An engine with no threads. A test runs its loops, and moves `now`.

    `calls` keeps the inputs of each stage's calls. `faults` maps a stage's name to a function of a
    call's inputs and outputs, which returns the outputs that the engine is to see. A full rig
    refuses at once, unless it is given an `admission_wait_s`.
    """

    def __init__(self, bundle, slots=4, policy=None, faults=None, stages=None, **settings):
        self.bundle = bundle
        self.now = 0.0
        self._opened = []
        self.calls = defaultdict(list)
        self._faults = faults or {}

        stages = stages or load_stages(bundle, Settings(slots=slots, float32=True))
        watched = Stages(
            temporal=self._watched("temporal", stages.temporal),
            frame=self._watched("frame", stages.frame),
            codec=self._watched("codec", stages.codec),
        )
        settings = Settings(slots=slots, **{"admission_wait_s": 0} | settings)
        self.engine = Engine(bundle, watched, settings, policy, clock=lambda: self.now)

    @property
    def callers(self):
        """The latest in each slot."""
        return {caller.stream.slot: caller for caller in self._opened}

    def _watched(self, name, stage):
        def call(operation, arrays):
            self.calls[name].append(arrays)
            if name == "codec":
                self._note_frames(arrays)

            outputs = stage(operation, arrays)
            if name in self._faults:
                return self._faults[name](arrays, outputs)
            return outputs

        return call

    def _note_frames(self, arrays):
        for slot, codes in zip(arrays["rows"], arrays["codes"], strict=True):
            decoded = len(codes) - self.bundle.lookahead_frames
            self.callers[slot].frames += codes[:decoded].tolist()

    def open(self, backpressure=False, context=None, **options):
        caller = Caller(self, options, backpressure, context)
        self._opened.append(caller)
        return caller

    def turn(self):
        """Runs each of the engine's two loops once. Returns whether either had work."""
        stepped = self.engine.step()
        decoded = self.engine.decode()
        return stepped or decoded

    def run(self):
        while self.turn():
            pass

    def run_until_heard(self, caller):
        while not caller.outputs:
            assert self.turn(), "the engine ran out of work first"

    def say(self, text, **options):
        caller = self.open(**options).write(text, end=True)
        self.run()
        return caller


class Recording:
    """A rig of one slot in float32, which keeps the inputs and outputs of each stage's calls."""

    def __init__(self, bundle, runtime="onnx"):
        self.calls = defaultdict(list)

        settings = Settings(slots=1, runtime=runtime, device="cpu", float32=True)
        recorded = {}
        for name in bundle.speaking_stages:
            recorded[name] = self._recorded(name, load_stage(bundle, name, settings))

        stages = Stages.chain(recorded["temporal"], recorded.get("depth"), recorded["codec"])
        self.rig = Rig(bundle, slots=1, stages=stages)

    def _recorded(self, name, stage):
        def call(operation, arrays):
            outputs = stage(operation, arrays)
            self.calls[name].append((arrays, outputs))
            return outputs

        return call

    def outputs(self, stage, name):
        return np.concatenate([outputs[name] for _, outputs in self.calls[stage]])

    @property
    def wave(self):
        return np.hstack([outputs["audio"][0] for _, outputs in self.calls["codec"]])
