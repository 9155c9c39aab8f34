"""Tritone's side of `bench --model`: the engine in a process of its own, and the error that int8 adds."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import policy
from tritone_backend.local.engine import LocalEngine, LocalStream
from tritone_backend.options import Options
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Arrays, Stage, Stages

from .reference_packages import Speak


@cache
def local(folder: Path, float32: bool) -> Speak:
    engine = LocalEngine(folder, Settings(float32=float32))

    def speak(text: str) -> Iterator[Any]:
        return (chunk.audio for chunk in engine.stream(text, seed=0))

    return speak


@cache
def _admitting_all(folder: Path) -> Engine:
    bundle, settings = Bundle.open(folder), Settings(profile="throughput")
    engine = Engine(
        bundle,
        load_stages(bundle, settings),
        settings,
        replace(policy(settings), max_load=math.inf),
    )
    engine.start()
    return engine


def together(folder: Path, texts: list[str]) -> float:
    """Speaks them all at once, and returns the seconds of audio."""
    streams = [
        LocalStream(_admitting_all(folder), text, {"seed": seed}) for seed, text in enumerate(texts)
    ]
    return sum(len(chunk.audio) / chunk.sample_rate for stream in streams for chunk in stream)


def int8_error(bundle: Bundle, text: str) -> dict[str, float]:
    """Float32 speaks, and int8 is given the same inputs at each step. Signal to error is in dB."""
    exact, rounded = (
        load_stages(bundle, Settings(slots=1, float32=float32)) for float32 in (True, False)
    )
    made = []

    def both(name: str) -> Stage:
        def call(operation: str, arrays: Arrays) -> Arrays:
            outputs = [getattr(stages, name)(operation, arrays) for stages in (exact, rounded)]
            if "codes" in outputs[0]:
                made.append([output["codes"][0] for output in outputs])
            return outputs[0]

        return call

    engine = Engine(bundle, Stages(both("temporal"), both("frame"), exact.codec), Settings(slots=1))
    options = Options(seed=0, temperature=None if bundle.family == "pocket" else 0)
    engine.write(engine.open(options, lambda _: None), text, end=True)
    while engine.step() | engine.decode():
        pass
    ours, theirs = frames = np.array(made).swapaxes(0, 1)
    if (
        frames.dtype.kind == "i"
    ):  # a changed code changes those after it, so each frame counts up to its first
        same = np.cumprod(ours == theirs, 1)
        compared = same.sum() + (same[:, -1] == 0).sum()
        return {"likeliest codes that stay the same (%)": 100 * same.sum() / compared}
    first = {"rows": np.zeros(1, np.int64), "fresh": np.ones(1, np.int64)}
    waves = [
        way.codec("step", first | {"codes": x[None]})["audio"]
        for way, x in ((exact, ours), (rounded, theirs))
    ]
    return {"latents (dB)": _decibels(ours, theirs), "waveform (dB)": _decibels(*waves)}


def _decibels(reference: Any, other: Any) -> float:
    return float(
        10 * np.log10(np.square(reference).sum() / max(np.square(reference - other).sum(), 1e-20))
    )
