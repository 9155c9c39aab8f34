"""Tritone under load, against what Piper makes offline with every core busy."""

import itertools
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from tritone import Client
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.listener import listen
from tritone_loadtest.load import Load
from tritone_loadtest.playback import percentile
from tritone_loadtest.prompts import Prompt
from tritone_loadtest.reports.summary import summarise
from tritone_loadtest.traffic import Plan

from .against_peers import TIMED
from .peers import Adapted, piper

_OVER = 1.25  # times Piper's rate is offered, so that chance does not offer less
_SCORED_CLIPS = 50


def capacity(
    url: str, piper_files: tuple[Path, Path], seconds: float, scorer: Any
) -> dict[str, Any]:
    """`scorer` makes a `score.Scorer`, or is None."""
    runs = {}
    with (
        Client(url, retries=0) as client,
        tempfile.TemporaryDirectory(prefix="tritone-") as scratch,
    ):
        (prompts := Path(scratch, "prompts.txt")).write_text("\n".join(TIMED), "utf-8")
        load = Load(url, duration_s=seconds, prompts=prompts)
        idle = [
            listen(client, Plan(0, text, i), _rested(), 0)[0] for i, text in enumerate(TIMED * 2)
        ]
        idle_ms = percentile([1000 * r.audible_s for r in idle if r.audible_s is not None], 50)
        sentence_s = sum(r.audio_s for r in idle) / len(idle)
        piper_rate = _offline(piper_files, seconds / 2)

        def run(name: str, audio_rate: float, folder: Path | None = None) -> Any:
            records = load.run(rate := round(audio_rate / sentence_s, 2), folder)
            if failed := next((record.outcome for record in records if record.failed), None):
                raise MeasurementError(f"a request failed at {rate} a second: {failed}")
            runs[name] = {"rate": rate, "offered_audio_s_per_s": audio_rate}
            runs[name] |= summarise(records, load.warm_up_s, seconds)
            return records

        records = run("full", _OVER * piper_rate, Path(scratch))
        run("half", max(runs["full"]["audio_s_per_s"], 1) / 2)
        run("twice", 2 * max(runs["full"]["audio_s_per_s"], _OVER * piper_rate))
        results = {
            "piper_audio_s_per_s": piper_rate,
            "idle_first_audio_median_ms": idle_ms,
            "runs": runs,
        }
        if scorer:
            from tritone_loadtest.scoring.score import read_audio

            score, kept = scorer(), [r for r in records if r.audio][-_SCORED_CLIPS:]
            loaded = score((Prompt("", r.text), read_audio(Path(scratch, r.audio))) for r in kept)
            alone = score((Prompt("", r.text), client.speak(r.text, seed=r.seed)) for r in kept)
            results["scores"] = {"idle": alone, "full": loaded}
    return results


def _rested() -> float:
    time.sleep(0.2)
    return time.monotonic()


def _offline(piper_files: tuple[Path, Path], seconds: float) -> float:
    """Audio seconds a second from a single-threaded process on each core, which is Piper's best."""

    def speed(_: int) -> float:
        with closing(Adapted(piper, *piper_files, 1)) as peer:
            peer.listen(TIMED[0], 0)
            texts, audio_s, started = itertools.cycle(TIMED), 0.0, time.monotonic()
            while (spent_s := time.monotonic() - started) < seconds:
                arrivals, rate = peer.listen(next(texts), 0)
                audio_s += sum(len(audio) for _, audio in arrivals) / rate
            return audio_s / spent_s

    with ThreadPoolExecutor(cores := len(os.sched_getaffinity(0))) as threads:
        return sum(threads.map(speed, range(cores)))
