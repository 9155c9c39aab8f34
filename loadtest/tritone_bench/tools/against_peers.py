"""Tritone through Triton against its peers, one request at a time: one run, the same cores, in turns."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import psutil
from tqdm import tqdm

from tritone import Client, Speech
from tritone_loadtest.playback import percentile, play
from tritone_loadtest.prompts import PARAGRAPH, SENTENCES, Prompt
from tritone_loadtest.reports.tables import Table, table

from .peers import Heard, peak_bytes, timed

TIMED = [sentence for sentence in SENTENCES if 60 <= len(sentence) <= 100]
_REST_S = 0.2  # before each request, so that the other engines' threads have gone to sleep
_WARM_UP_CHARS = 200
_ROWS = {
    "first_audio_median_ms": ("First audible audio, median", "{:.1f} ms"),
    "first_audio_p95_ms": ("First audible audio, p95", "{:.1f} ms"),
    "underruns": ("Underruns", "{}"),
    "times_real_time": ("Speed of one stream", "{:.1f}x"),
    "wer_sentences": (f"Word errors, {len(SENTENCES)} sentences", "{:.1%}"),
    "wer_paragraph": (f"Word errors, {len(PARAGRAPH.split())}-word paragraph", "{:.1%}"),
}
_SCORES = {
    "peak_memory_mb": ("Peak memory", "{:.0f} MB"),
    "wer": ("Word errors", "{:.1%}"),
    "naturalness": ("Naturalness (DNSMOS, 1 to 5)", "{:.2f}"),
}


class Engine(Protocol):
    def listen(self, text: str, seed: int) -> Heard: ...

    def peak_bytes(self) -> int: ...


class Served:
    def __init__(self, client: Client, pid: int) -> None:
        self._client, self.pid = client, pid

    def listen(self, text: str, seed: int) -> Heard:
        return timed(
            lambda: (
                (chunk.audio, chunk.sample_rate) for chunk in self._client.stream(text, seed=seed)
            )
        )

    def peak_bytes(self) -> int:
        return peak_bytes(self.pid)


def text_of(chars: int) -> str:
    """About that many characters. All lengths start alike, so that their first sounds are alike."""
    text = " ".join([PARAGRAPH, *SENTENCES] * (1 + chars // len(PARAGRAPH)))
    cuts = (i for i, letter in enumerate(text) if letter == " ")
    return text[: min(cuts, key=lambda i: abs(i + 1 - chars))].rstrip(",.?!") + "."


def bench(
    served: Served,
    peers: Mapping[str, Engine],
    lengths: Sequence[int],
    runs: int,
    folder: Path | None,
    scorer: Any,
) -> dict[str, Any]:
    """`folder` gets the audio. `scorer` makes a `score.Scorer`, once the timing is done, or is None."""
    engines: dict[str, Engine] = {"tritone": served, **peers}
    rivals = {name: engine for name, engine in engines.items() if name in ("tritone", "piper")}
    found: dict[str, Any] = {name: {"lengths": []} for name in engines}
    for name, heard in _in_turns(rivals, TIMED[:3], TIMED * runs).items():
        found[name] |= _summary(heard)
    processes = (server := psutil.Process(served.pid)), *server.children(recursive=True)
    results = {"cores": psutil.cpu_count(), "requests": len(TIMED) * runs, "engines": found}
    results["server_memory_mb"] = sum(process.memory_info().rss for process in processes) / 1e6
    if "piper" in rivals:
        ours, theirs = (found[name]["first_audio_median_ms"] for name in rivals)
        results["first_audio_ratio"] = ours / theirs

    clips: dict[str, list[tuple[Prompt, Speech]]] = {name: [] for name in engines}
    for text in map(text_of, lengths):
        for name, heard in _in_turns(engines, [text[:_WARM_UP_CHARS]], [text] * runs).items():
            summary, file = _summary(heard), f"{[*engines].index(name)}-{len(text)}.wav"
            figures = {
                "chars": len(text),
                "first_audio_ms": summary["first_audio_median_ms"],
                "audio": file,
            }
            figures |= {
                "real_time_factor": 1 / summary["times_real_time"],
                "underruns": summary["underruns"],
            }
            found[name]["lengths"].append(figures)
            clips[name].append((Prompt(file, text), speech := _joined(heard[0])))
            if folder:
                speech.save(folder / file)
    score = scorer and scorer()
    for name, engine in engines.items():
        found[name]["peak_memory_mb"] = engine.peak_bytes() / 1e6 or None
        if score and name != "kokoro":  # which has no voice here
            scores = score(tqdm(clips[name], f"Scoring {name}", disable=None))
            found[name] |= {key: scores[key] for key in ("wer", "naturalness")}
    return results


def error_rates(engine: Engine, score: Any) -> dict[str, float]:
    def error_rate(texts: list[str]) -> float:
        clips = (
            (Prompt("", text), _joined(engine.listen(text, seed)))
            for seed, text in enumerate(texts)
        )
        return score(tqdm(clips, "Listening", len(texts), disable=None))["wer"]

    return {"wer_sentences": error_rate(SENTENCES), "wer_paragraph": error_rate([PARAGRAPH])}


def tables(results: dict[str, Any]) -> dict[str, Table]:
    engines = results["engines"]

    def by_length(key: str, form: str) -> Table:
        columns = {
            name: {str(x["chars"]): x[key] for x in engine["lengths"]}
            for name, engine in engines.items()
        }
        return table(
            columns, {chars: (f"{chars} characters", form) for chars in columns["tritone"]}
        )

    rivals = {name: engine for name, engine in engines.items() if "underruns" in engine}
    return {
        f"{results['requests']} sentences of 60 to 100 characters": table(rivals, _ROWS),
        "First audible audio, median": by_length("first_audio_ms", "{:.0f} ms"),
        "Real-time factor": by_length("real_time_factor", "{:.3f}"),
        "Over all lengths": table(engines, _SCORES),
    }


def _in_turns(
    engines: Mapping[str, Engine], warm_up: list[str], texts: list[str]
) -> dict[str, list[Heard]]:
    heard: dict[str, list[Heard]] = {name: [] for name in engines}
    for seed, text in enumerate(tqdm(warm_up + texts, "Timing", leave=False, disable=None)):
        for name, engine in engines.items():
            time.sleep(_REST_S)
            heard[name].append(engine.listen(text, seed))
    return {name: requests[len(warm_up) :] for name, requests in heard.items()}


def _joined(heard: Heard) -> Speech:
    return Speech(
        np.concatenate([np.zeros(0, np.int16), *(audio for _, audio in heard[0])]),
        heard[1],
        [],
        None,
    )


def _summary(requests: list[Heard]) -> dict[str, Any]:
    played = [play(*heard) for heard in requests]
    first_ms = [math.inf if p.audible_s is None else 1000 * p.audible_s for p in played]
    audio_s = sum(_joined(heard).duration_s for heard in requests)
    return {
        "first_audio_median_ms": statistics.median(first_ms),
        "first_audio_p95_ms": percentile(first_ms, 95),
        "underruns": sum(p.underruns for p in played),
        "times_real_time": audio_s / sum(arrivals[-1][0] for arrivals, _ in requests)
        if audio_s
        else math.nan,
    }
