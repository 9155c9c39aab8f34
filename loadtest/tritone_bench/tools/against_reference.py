"""`tritone bench --model`: Pocket TTS or Qwen3-TTS against its reference package.

Both have the same weights and the same cores, and each engine has a process of its own. They take
turns, so that a busy moment of the machine falls on all. Each first speaks once untimed.
"""

import os
import statistics
import time
from collections.abc import Callable, Set
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from tritone_backend.bundles.manifest import Bundle
from tritone_bench.reference import package_adapters, reference_packages, tritone_adapters
from tritone_bench.reference.int8_error import int8_error
from tritone_bench.reference.speech_timing import Adapter, time_speech
from tritone_bench.reference.weights import find_weights
from tritone_bench.texts import SENTENCES_OF_10_TO_16_WORDS
from tritone_build.bundler import build
from tritone_build.checkpoints.pocket import PocketCheckpoint
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.reports.summary import Figures
from tritone_loadtest.reports.tables import as_text, table

_STREAMS = 8
_WARM_UP_RUNS = 1

# These name the engines, in the table and in the JSON.
_TRITONE = "tritone"
_TRITONE_FLOAT32 = "tritone, float32"
_PACKAGE = "package"
_PACKAGE_INT8 = "package, int8"

_ROWS = {
    "speed": ("Audio seconds a second", "{:.2f}"),
    "first_audio_ms": ("First audio, ms", "{:.0f}"),
    "together_speed": (f"Audio seconds a second, {_STREAMS} streams", "{:.2f}"),
    "memory_mb": ("Memory, MB", "{:.0f}"),
    "peak_mb": ("Peak memory, MB", "{:.0f}"),
}


def run(model: str, runs: int) -> dict[str, Any]:
    if not hasattr(os, "sched_setaffinity"):
        raise MeasurementError("this holds processes to cores, which needs Linux")
    reference_packages.require_installed()

    weights = find_weights(model)
    bundle, packages = _bundle_and_package_adapters(weights.model)

    # Pocket TTS is made for one core, so one stream gets one, and several streams get them all.
    is_pocket = bundle.family == "pocket"
    all_cores = os.sched_getaffinity(0)
    one_stream_cores = {min(all_cores)} if is_pocket else all_cores

    try:
        engines = _time_one_stream(bundle.folder, packages, one_stream_cores, runs)
        if is_pocket:
            speeds = _time_many_streams(bundle.folder, packages[_PACKAGE_INT8], all_cores, runs)
            for name, speed in speeds.items():
                engines[name]["together_speed"] = speed
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise MeasurementError(f"a measuring process failed: {error}") from error

    results = {
        "weights": weights.description,
        "cores": len(one_stream_cores),
        "cores_together": len(all_cores),
        "runs": runs,
        "engines": engines,
        "int8_error": int8_error(bundle, _text(0)),
    }
    _print(results)
    return results


def _bundle_and_package_adapters(model: str) -> tuple[Bundle, dict[str, Adapter]]:
    """The package speaks in the bundle's default voice."""
    checkpoint = find_checkpoint(model)

    if isinstance(checkpoint, PocketCheckpoint):
        bundle = build(model)
        fetch_voice = checkpoint.embeddings[bundle.voices[0]]
        files = [checkpoint.source, *checkpoint.files, fetch_voice()]
        return bundle, {
            _PACKAGE: partial(package_adapters.pocket, *files, int8=False),
            _PACKAGE_INT8: partial(package_adapters.pocket, *files, int8=True),
        }

    if checkpoint.config.get("tts_model_type") == "custom_voice":
        bundle = build(model)
        return bundle, {_PACKAGE: partial(package_adapters.qwen, model, bundle.voices[0])}

    raise MeasurementError(
        "only Pocket TTS and Qwen3-TTS CustomVoice are measured against their reference packages"
    )


def _time_one_stream(
    bundle_folder: Path, packages: dict[str, Adapter], cores: Set[int], runs: int
) -> dict[str, Figures]:
    """Returns the median of each figure, for each engine."""
    adapters: dict[str, Adapter] = {
        _TRITONE: partial(tritone_adapters.local_engine, bundle_folder, float32=False),
        _TRITONE_FLOAT32: partial(tritone_adapters.local_engine, bundle_folder, float32=True),
        **packages,
    }
    timings: dict[str, list[Figures]] = {name: [] for name in adapters}

    with ExitStack() as stack:
        processes = {}
        for name in adapters:
            if name in packages:
                processes[name] = stack.enter_context(reference_packages.process(cores))
            else:
                processes[name] = stack.enter_context(tritone_adapters.process(cores))

        for number in range(_WARM_UP_RUNS + runs):
            for name, adapter in adapters.items():
                job = processes[name].submit(time_speech, adapter, _text(number))
                timings[name].append(job.result())

    return {name: _medians(own[_WARM_UP_RUNS:]) for name, own in timings.items()}


def _medians(timings: list[Figures]) -> Figures:
    return {key: statistics.median(timing[key] for timing in timings) for key in timings[0]}


def _time_many_streams(
    bundle_folder: Path, package: Adapter, cores: Set[int], runs: int
) -> dict[str, float]:
    """Returns the median audio seconds a second, for Tritone and for the package.

    The package has no batches. Its best is a process on each core, each with its share of texts.
    """
    texts = [_text(number) for number in range(_STREAMS)]

    with ExitStack() as stack:
        our_process = stack.enter_context(tritone_adapters.process(cores))
        package_processes = []
        for core in sorted(cores)[:_STREAMS]:
            package_processes.append(stack.enter_context(reference_packages.process({core})))

        def with_tritone() -> float:
            job = our_process.submit(tritone_adapters.speak_together, bundle_folder, texts)
            return job.result()

        def with_package() -> float:
            return _share_out(package_processes, package, texts)

        speeds: dict[str, list[float]] = {_TRITONE: [], _PACKAGE_INT8: []}
        for _ in range(_WARM_UP_RUNS + runs):
            speeds[_TRITONE].append(_speed(with_tritone))
            speeds[_PACKAGE_INT8].append(_speed(with_package))

    return {name: statistics.median(own[_WARM_UP_RUNS:]) for name, own in speeds.items()}


def _share_out(processes: list[ProcessPoolExecutor], adapter: Adapter, texts: list[str]) -> float:
    """Has the processes speak the texts between them, and returns the seconds of audio."""
    jobs = []
    for number, text in enumerate(texts):
        process = processes[number % len(processes)]
        jobs.append(process.submit(time_speech, adapter, text))
    return sum(job.result()["audio_s"] for job in jobs)


def _speed(speak: Callable[[], float]) -> float:
    started = time.perf_counter()
    audio_s = speak()
    return audio_s / (time.perf_counter() - started)


def _text(number: int) -> str:
    return SENTENCES_OF_10_TO_16_WORDS[number % len(SENTENCES_OF_10_TO_16_WORDS)]


def _print(results: dict[str, Any]) -> None:
    engines = results["engines"]
    print(
        f"Weights: {results['weights']}. "
        f"Medians of {results['runs']} runs, on {results['cores']} cores."
    )
    print(as_text(table(engines, _ROWS)))
    print()

    ours = engines[_TRITONE]
    for name in (_PACKAGE, _PACKAGE_INT8):
        if name not in engines:
            continue
        theirs = engines[name]

        faster = ours["speed"] / theirs["speed"]
        sooner = theirs["first_audio_ms"] / ours["first_audio_ms"]
        print(f"Against the {name}: {faster:.2f}x the speed, and first audio {sooner:.2f}x sooner.")

        if "together_speed" in theirs:
            more_audio = ours["together_speed"] / theirs["together_speed"]
            cores = results["cores_together"]
            print(f"With {_STREAMS} streams on {cores} cores: {more_audio:.2f}x the audio.")

    errors = ", ".join(f"{label} {value:.1f}" for label, value in results["int8_error"].items())
    print(f"Tritone's int8 against its float32, under teacher forcing: {errors}")
