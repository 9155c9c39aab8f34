"""Tritone through Triton against the `piper-tts` package: one run, the same voice, the same cores."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray
from piper import PiperVoice
from tqdm import tqdm

from tritone import Client

from .playback import Arrival, play

SENTENCES = Path(__file__).with_name("sentences.txt").read_text("utf-8").splitlines()
PARAGRAPH = Path(__file__).with_name("paragraph.txt").read_text("utf-8").strip()
_TIMED = [sentence for sentence in SENTENCES if 60 <= len(sentence) <= 100]
_REST_S = 0.2  # before each request, so that the other engine's threads have gone to sleep

Speaker = Callable[[str, int], Iterator[NDArray[np.int16]]]
"""From a text and a seed to chunks."""


def bench(url: str, server_pid: int, piper_files: tuple[Path, Path], runs: int, wer: bool) -> dict[str, Any]:
    voice = PiperVoice.load(*piper_files)
    rate = voice.config.sample_rate
    with Client(url) as client:
        speakers: dict[str, Speaker] = {
            "tritone": lambda text, seed: (chunk.audio for chunk in client.stream(text, seed=seed)),
            "piper": lambda text, seed: (chunk.audio_int16_array for chunk in voice.synthesize(text)),
        }
        heard: dict[str, list[list[Arrival]]] = {name: [] for name in speakers}
        for seed, text in enumerate(tqdm(_TIMED[:3] + _TIMED * runs, "Timing", disable=None)):
            for name, speaker in speakers.items():  # in turns, so that both meet the same machine
                heard[name].append(_listen(speaker, text, seed))
        engines = {name: _summary(arrivals[3:], rate) for name, arrivals in heard.items()}
        server = psutil.Process(server_pid)
        memory = sum(process.memory_info().rss for process in (server, *server.children(recursive=True)))
        if wer:
            for name, rates in _error_rates(speakers, rate).items():
                engines[name] |= rates
    return {
        "cores": psutil.cpu_count(),
        "requests": len(_TIMED) * runs,
        "engines": engines,
        "first_audio_ratio": engines["tritone"]["first_audio_median_ms"] / engines["piper"]["first_audio_median_ms"],
        "server_memory_mb": memory / 1e6,
    }


def report(results: dict[str, Any]) -> str:
    rows = {
        "first_audio_median_ms": ("First audible audio, median", "{:.1f} ms"),
        "first_audio_p95_ms": ("First audible audio, p95", "{:.1f} ms"),
        "underruns": ("Underruns", "{}"),
        "times_real_time": ("Speed of one stream", "{:.1f}x"),
        "wer_sentences": (f"Word errors, {len(SENTENCES)} sentences", "{:.1%}"),
        "wer_paragraph": (f"Word errors, {len(PARAGRAPH.split())}-word paragraph", "{:.1%}"),
    }
    engines = results["engines"]
    lines = [f"{results['requests']} requests of 60 to 100 characters each, on {results['cores']} cores", ""]
    lines.append(" " * 34 + "".join(f"{name:>12}" for name in engines))
    for key, (label, form) in rows.items():
        if key in engines["tritone"]:
            lines.append(f"{label:34}" + "".join(f"{form.format(engine[key]):>12}" for engine in engines.values()))
    lines += ["", f"Tritone's median first audio is {results['first_audio_ratio']:.2f} of Piper's."]
    return "\n".join([*lines, f"The server's processes hold {results['server_memory_mb']:.0f} MB."])


def _listen(speaker: Speaker, text: str, seed: int) -> list[Arrival]:
    time.sleep(_REST_S)
    started = time.perf_counter()
    return [(time.perf_counter() - started, audio) for audio in speaker(text, seed)]


def _summary(requests: list[list[Arrival]], rate: int) -> dict[str, float]:
    played = [play(arrivals, rate) for arrivals in requests]
    first_ms = sorted(math.inf if p.audible_s is None else 1000 * p.audible_s for p in played)
    audio_s = sum(len(audio) for arrivals in requests for _, audio in arrivals) / rate
    return {
        "first_audio_median_ms": statistics.median(first_ms),
        "first_audio_p95_ms": first_ms[math.ceil(0.95 * len(first_ms)) - 1],
        "underruns": sum(p.underruns for p in played),
        "times_real_time": audio_s / sum(arrivals[-1][0] for arrivals in requests),
    }


def _error_rates(speakers: dict[str, Speaker], rate: int) -> dict[str, dict[str, float]]:
    from .recogniser import Recogniser  # needs torch

    recogniser = Recogniser()

    def error_rate(speaker: Speaker, texts: list[str]) -> float:
        clips = [np.concatenate([*speaker(text, seed)]) for seed, text in enumerate(texts)]
        return recogniser.error_rate(
            texts, [recogniser.transcribe(c, rate) for c in tqdm(clips, "Listening", disable=None)]
        )

    return {
        name: {"wer_sentences": error_rate(speaker, SENTENCES), "wer_paragraph": error_rate(speaker, [PARAGRAPH])}
        for name, speaker in speakers.items()
    }
