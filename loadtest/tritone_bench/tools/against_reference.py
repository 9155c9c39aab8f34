"""`tritone bench --model`: Pocket TTS or Qwen3-TTS against its maker's package, on the same weights and cores."""

import json
import os
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Set
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tritone_backend.bundles.cache import entry, making
from tritone_backend.bundles.manifest import BundleError
from tritone_build.bundler import build
from tritone_build.checkpoints import pocket, pocket_published
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.reports.tables import as_text, table

from . import engine_runs, published, random_checkpoints, reference_packages

STREAMS = 8
_TEXTS = [
    sentence
    for sentence in SENTENCES
    if 10 <= len(sentence.split()) <= 16 and sentence.count(". ") == 0
]
_FORCED_FRAMES = 50  # 4 s, about what those sentences take
_QWEN_ID = re.compile(r"Qwen/Qwen3-TTS-12Hz-(\d)\.(\d)B-CustomVoice")
_ROWS = {
    "speed": ("Audio seconds a second", "{:.2f}"),
    "first_audio_ms": ("First audio, ms", "{:.0f}"),
    "together_speed": (f"Audio seconds a second, {STREAMS} streams", "{:.2f}"),
    "memory_mb": ("Memory, MB", "{:.0f}"),
    "peak_mb": ("Peak memory, MB", "{:.0f}"),
}


def against_maker(model: str, runs: int) -> dict[str, Any]:
    if not hasattr(os, "sched_setaffinity"):
        raise MeasurementError("this holds processes to cores, which needs Linux")
    reference_packages.process().shutdown()  # a missing package shows now
    model, weights = _available(model)
    checkpoint, cores = find_checkpoint(model), os.sched_getaffinity(0)
    if isinstance(checkpoint, pocket.PocketCheckpoint):
        bundle = build(model)
        voice = checkpoint.embeddings[bundle.voices[0]]()
        theirs = {"package": False, "package, int8": True}
        adapters = {
            k: (reference_packages.pocket, checkpoint.source, *checkpoint.files, voice, v)
            for k, v in theirs.items()
        }
        alone = {min(cores)}
    elif checkpoint.config.get("tts_model_type") == "custom_voice":
        bundle, alone = build(model), cores
        adapters = {"package": (reference_packages.qwen, model, bundle.voices[0])}
    else:
        raise MeasurementError(
            "only Pocket TTS and Qwen3-TTS CustomVoice are measured against their makers' packages"
        )
    try:
        engines = _one_stream(bundle.folder, adapters, alone, runs)
        if bundle.family == "pocket":
            for name, speed in _together(
                bundle.folder, adapters["package, int8"], cores, runs
            ).items():
                engines[name]["together_speed"] = speed
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        raise MeasurementError(f"a measuring process failed: {error}") from error
    results = {
        "weights": weights,
        "cores": len(alone),
        "cores_together": len(cores),
        "runs": runs,
        "engines": engines,
    }
    return results | {"int8_error": engine_runs.int8_error(bundle, _TEXTS[0])}


def report(results: dict[str, Any]) -> str:
    engines, ours = results["engines"], results["engines"]["tritone"]
    lines = [
        f"Weights: {results['weights']}. Medians of {results['runs']} runs, on {results['cores']} cores."
    ]
    lines += [as_text(table(engines, _ROWS)), ""]
    for name, theirs in engines.items():
        if name.startswith("package"):
            speed, sooner = (
                ours["speed"] / theirs["speed"],
                theirs["first_audio_ms"] / ours["first_audio_ms"],
            )
            lines.append(
                f"Against the {name}: {speed:.2f}x the speed, and first audio {sooner:.2f}x sooner."
            )
        if name != "tritone" and "together_speed" in theirs:
            speed, cores = (
                ours["together_speed"] / theirs["together_speed"],
                results["cores_together"],
            )
            lines.append(f"With {STREAMS} streams on {cores} cores: {speed:.2f}x the audio.")
    errors = ", ".join(f"{name} {value:.1f}" for name, value in results["int8_error"].items())
    return "\n".join(
        [*lines, f"Tritone's int8 against its float32, under teacher forcing: {errors}"]
    )


def _available(model: str) -> tuple[str, str]:
    """The model, or a stand-in where it cannot be downloaded, and what its weights are."""
    try:
        find_checkpoint(model)
        return model, "those of this folder" if Path(model).is_dir() else "published"
    except BundleError as error:
        if "could not download" not in str(error):
            raise
        print(
            f"tritone: {error}\ntritone: going on with random weights of the same shapes",
            file=sys.stderr,
        )
        return str(
            random_checkpoint(model)
        ), f"RANDOM, with a forced length of {_FORCED_FRAMES} frames"


def random_checkpoint(model: str) -> Path:
    """At full size, for the hub id of Pocket TTS or of Qwen3-TTS CustomVoice."""
    job: tuple[Any, ...]
    if named := pocket.HUB_ID.fullmatch(model):
        name = named[2] or "english"
        ending = {
            "default_eos_threshold": -1e9,
            "model_recommended_frames_after_eos": _FORCED_FRAMES - 6,
        }
        job = random_checkpoints.write_pocket, pocket_published.MODELS[name].folder or name, ending
    elif named := _QWEN_ID.fullmatch(model):
        configs = published.qwen_configs("b".join(named.groups()), "custom_voice")
        configs["model"]["muted_frames"] = 1  # real weights leave the first frame silent
        job = (
            random_checkpoints.write_qwen,
            configs | {"generation": {"max_new_tokens": _FORCED_FRAMES + 1}},
            0,
        )
    else:
        raise MeasurementError(
            f"{model} could not be downloaded, and has no stand-in with random weights"
        )
    with making(target := entry("random", json.dumps(job[1:]))) as side:
        if not target.exists():
            shutil.rmtree(side, ignore_errors=True)
            with reference_packages.process() as process:
                process.submit(job[0], side, *job[1:]).result()
            side.rename(target)
    return target


def _one_stream(
    folder: Path, adapters: dict[str, Any], cores: Set[int], runs: int
) -> dict[str, Any]:
    """The engines take turns, so that a busy moment of the machine falls on all. Each first speaks once untimed."""
    ours = {
        "tritone": (engine_runs.local, folder, False),
        "tritone, float32": (engine_runs.local, folder, True),
    }
    adapters = ours | adapters
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(reference_packages.process(cores, makers=name not in ours))
            for name in adapters
        }
        timed = [
            {
                name: processes[name]
                .submit(reference_packages.time_speech, adapters[name], _text(i))
                .result()
                for name in adapters
            }
            for i in range(runs + 1)
        ][1:]
    return {
        name: {key: statistics.median(run[name][key] for run in timed) for key in timed[0][name]}
        for name in adapters
    }


def _together(folder: Path, adapter: Any, cores: Set[int], runs: int) -> dict[str, float]:
    """The package has no batches. Its best is a process on each core, each with its share of the texts."""
    texts = [_text(i) for i in range(STREAMS)]
    with ExitStack() as stack:
        ours = stack.enter_context(reference_packages.process(cores, makers=False))
        theirs = [
            stack.enter_context(reference_packages.process({core}))
            for core in sorted(cores)[:STREAMS]
        ]
        ways: dict[str, Callable[[], float]] = {
            "tritone": lambda: ours.submit(engine_runs.together, folder, texts).result(),
            "package, int8": lambda: _shared_out(theirs, adapter, texts),
        }
        speeds: dict[str, list[float]] = {name: [] for name in ways}
        for name, way in [*ways.items()] * (runs + 1):
            started = time.perf_counter()
            speeds[name].append(way() / (time.perf_counter() - started))
    return {name: statistics.median(values[1:]) for name, values in speeds.items()}


def _shared_out(processes: list[ProcessPoolExecutor], adapter: Any, texts: list[str]) -> float:
    jobs = [
        processes[i % len(processes)].submit(reference_packages.time_speech, adapter, text)
        for i, text in enumerate(texts)
    ]
    return sum(job.result()["audio_s"] for job in jobs)


def _text(run: int) -> str:
    return _TEXTS[run % len(_TEXTS)]
