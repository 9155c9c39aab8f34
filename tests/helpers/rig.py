"""The real engine and stages, turned by hand on a clock that only a test moves."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tritone._speech import join_chunks, make_chunk
from tritone_backend.bundles.manifest import STAGES
from tritone_backend.engine.engine import Engine
from tritone_backend.runtimes import load_stage, load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Stages


class Caller:
    """One stream of a `Rig`, and all that it was sent."""

    def __init__(self, rig, options, marks):
        self.rig, self.outputs, self.frames = rig, [], []
        self.stream = rig.engine.open(
            rig.engine.check({"seed": 1} | options), self.outputs.append, marks=marks
        )
        rig.callers[self.stream.slot] = self

    def write(self, text, **flags):
        self.rig.engine.write(self.stream, text, **flags)
        return self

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
        assert finals in ([], self.outputs[-1:])
        return (finals[0].error or finals[0].events[0]["reason"]) if finals else None


class Rig:
    """The real engine and stages, turned by hand, with a clock that only a test moves."""

    def __init__(self, bundle, slots=4, policy=None, faults=None, stages=None, **settings):
        self.bundle, self.now, self.callers = bundle, 0.0, {}
        self.calls = defaultdict(list)
        stages = stages or load_stages(bundle, Settings(slots=slots, float32=True))
        watched = {
            name: self._watch(name, stage, (faults or {}).get(name))
            for name, stage in vars(stages).items()
        }
        settings = Settings(slots=slots, **settings)
        self.engine = Engine(bundle, replace(stages, **watched), settings, policy, lambda: self.now)

    def _watch(self, name, stage, fault):
        def call(operation, arrays):
            self.calls[name].append(arrays)
            if name == "codec":
                for row, codes in zip(arrays["rows"], arrays["codes"], strict=True):
                    self.callers[row].frames += codes[
                        : len(codes) - self.bundle.lookahead_frames
                    ].tolist()
            outputs = stage(operation, arrays)
            return fault(arrays, outputs) if fault else outputs

        return call

    def open(self, marks=False, **options):
        return Caller(self, options, marks)

    def turn(self):
        return self.engine.step() | self.engine.decode()

    def run(self):
        while self.turn():
            pass

    def say(self, text, **options):
        caller = self.open(**options).write(text, end=True)
        self.run()
        return caller


class Recording:
    """A rig of one slot in float32 that keeps each stage's calls, as pairs of inputs and outputs."""

    def __init__(self, bundle, runtime="onnx"):
        self.calls, settings = (
            defaultdict(list),
            Settings(slots=1, runtime=runtime, device="cpu", float32=True),
        )
        stages = (self._recorded(name, load_stage(bundle, name, settings)) for name in STAGES)
        self.rig = Rig(bundle, 1, stages=Stages.chain(*stages))

    def _recorded(self, name, stage):
        def call(operation, arrays):
            self.calls[name].append((arrays, stage(operation, arrays)))
            return self.calls[name][-1][1]

        return call

    def outputs(self, stage, name):
        return np.concatenate([outputs[name] for _, outputs in self.calls[stage]])

    @property
    def wave(self):
        return np.hstack([outputs["audio"][0] for _, outputs in self.calls["codec"]])
