"""Tritone's side of `bench --model`: the engine in a process of its own, without Triton."""

import math
import multiprocessing
import os
from collections.abc import Iterator, Set
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import policy
from tritone_backend.local.engine import LocalEngine, LocalStream
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings

from .speech_timing import Speak


def process(cores: Set[int]) -> ProcessPoolExecutor:
    """A fresh process for the functions below, held to these cores."""
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, initializer=os.sched_setaffinity, initargs=(0, cores))


@cache
def local_engine(bundle_folder: Path, float32: bool) -> Speak:
    engine = LocalEngine(bundle_folder, Settings(float32=float32))

    def speak(text: str) -> Iterator[Any]:
        for chunk in engine.stream(text, seed=0):
            yield chunk.audio

    return speak


def speak_together(bundle_folder: Path, texts: list[str]) -> float:
    """Speaks all the texts at once, and returns the seconds of audio."""
    engine = _engine_that_admits_all(bundle_folder)
    streams = [LocalStream(engine, text, {"seed": seed}) for seed, text in enumerate(texts)]

    audio_s = 0.0
    for stream in streams:
        for chunk in stream:
            audio_s += len(chunk.audio) / chunk.sample_rate
    return audio_s


@cache
def _engine_that_admits_all(bundle_folder: Path) -> Engine:
    bundle = Bundle.open(bundle_folder)
    settings = Settings(profile="throughput")
    no_limit_on_load = replace(policy(settings, bundle), max_load=math.inf)

    engine = Engine(bundle, load_stages(bundle, settings), settings, no_limit_on_load)
    engine.start()
    return engine
