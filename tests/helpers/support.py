"""Helpers that several test files share."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import wave
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tritone import FLUSH, BusyError
from tritone._speech import join_chunks, make_chunk
from tritone_backend.bundles.manifest import STAGES, BundleError
from tritone_backend.engine.engine import Engine
from tritone_backend.launcher.binary import find_triton
from tritone_backend.runtimes import load_stage, load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Stages
from tritone_build.bundler import build
from tritone_build.checkpoints.parts import Stored

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "checkpoints"
SENTENCE = "Please stay on the line while I look that up for you."
TRITONE = str(Path(sys.executable).with_name("tritone"))


def tritone(*args, **settings):
    return subprocess.run([TRITONE, *map(str, args)], capture_output=True, check=False, **settings)


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def stock_triton(scratch, repository, *flags, **variables):
    """A `tritonserver` that our launcher did not start, and its address. Its log is `scratch / "log"`."""
    (port,), (command, environment) = free_ports(1), find_triton(scratch)
    command += [f"--model-repository={repository}", "--allow-http=false", "--allow-metrics=false", *flags]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    with (scratch / "log").open("wb") as log:
        triton = subprocess.Popen(command, env=environment | variables, stdout=log, stderr=log, start_new_session=True)
    try:
        yield triton, f"127.0.0.1:{port}"
    finally:
        triton.terminate()
        with suppress(subprocess.TimeoutExpired):
            triton.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(triton.pid, signal.SIGKILL)


def decibels(reference, other):
    """Signal to error. Chunks of different sizes see different amounts of the codec's far future."""
    assert reference.shape == other.shape
    reference, other = np.asarray(reference, float), np.asarray(other, float)
    return 10 * np.log10(np.square(reference).sum() / max(np.square(reference - other).sum(), 1e-20))


def same_speech(a, b):
    return a.words == b.words and len(a.audio) > 0 and decibels(a.audio, b.audio) > 40


def same_frames(a, b):
    """Of two callers. Latents can differ in their last bits with the size of a batch."""
    return len(a.frames) == len(b.frames) > 0 and np.allclose(a.frames, b.frames, rtol=0, atol=1e-3)


def listed_tensors(name):
    tensors = json.loads((SHARED / "tensors" / f"{name}.json").read_bytes())["tensors"]
    return {name: Stored(tensor["shape"], lambda: np.ones(1)) for name, tensor in tensors.items()}


def assert_refused_with(file, content, checkpoint, cause):
    """With no content, the file is missing."""
    file.unlink()
    if content:
        file.write_text(content)
    with pytest.raises(BundleError, match=cause):
        build(str(checkpoint))


def clip_samples(path, seconds, seed=0, rate=24_000, quiet_s=0):
    """Writes a WAV of noise that swells and fades, so that its frames differ, and returns what it holds."""
    time = np.arange(round(seconds * rate)) / rate
    samples = np.random.default_rng(seed).normal(0, 0.2, len(time)) * np.sin(7 * time + seed) * np.sin(900 * time)
    whole = (np.where(time < seconds - quiet_s, samples, samples / 500).clip(-1, 1) * 32767).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(whole.tobytes())
    return whole / np.float32(32768)


def wait_until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def hold_slot(client, stack):
    """A stream that has been admitted, and that stays open until `stack` closes."""
    closing = threading.Event()

    def text():
        yield FLUSH
        while not closing.wait(0.2):
            yield ""

    stack.callback(closing.set)
    stream = stack.enter_context(client.stream(text()))
    assert next(stream).flushed
    return stream


def has_free_slots(client, count):
    """Opens that many streams at once, and ends each before it returns."""
    ending = threading.Event()

    def text():
        yield FLUSH
        ending.wait()

    with ExitStack() as stack:
        streams = [stack.enter_context(client.stream(text())) for _ in range(count)]
        try:
            admitted = [stream for stream in streams if _is_admitted(stream)]
        finally:
            ending.set()
        return [list(stream)[-1].reason for stream in admitted] == ["complete"] * count


def _is_admitted(stream):
    try:
        return next(stream).flushed
    except BusyError:
        return False


class Caller:
    """One stream of a `Rig`, and all that it was sent."""

    def __init__(self, rig, options, marks):
        self.rig, self.outputs, self.frames = rig, [], []
        self.stream = rig.engine.open(rig.engine.check({"seed": 1} | options), self.outputs.append, marks=marks)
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
        watched = {name: self._watch(name, stage, (faults or {}).get(name)) for name, stage in vars(stages).items()}
        settings = Settings(slots=slots, **settings)
        self.engine = Engine(bundle, replace(stages, **watched), settings, policy, lambda: self.now)

    def _watch(self, name, stage, fault):
        def call(operation, arrays):
            self.calls[name].append(arrays)
            if name == "codec":
                for row, codes in zip(arrays["rows"], arrays["codes"], strict=True):
                    self.callers[row].frames += codes[: len(codes) - self.bundle.lookahead_frames].tolist()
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
        self.calls, settings = defaultdict(list), Settings(slots=1, runtime=runtime, device="cpu", float32=True)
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
