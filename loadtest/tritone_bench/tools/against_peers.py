"""`tritone bench`: the built-in voice through Triton against other engines.

The engines take turns on the same cores, one request at a time.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from tqdm import tqdm

from tritone import Client, Speech
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_bench.peers.served import ServedTritone
from tritone_bench.peers.speaker import Heard, Speaker
from tritone_bench.peers.starting import start_peers
from tritone_bench.texts import SENTENCES_OF_60_TO_100_CHARS, text_of_length
from tritone_bench.timing import REST_S
from tritone_loadtest.playback import percentile, play
from tritone_loadtest.prompts import PARAGRAPH, SENTENCES, Prompt
from tritone_loadtest.reports.summary import Figures
from tritone_loadtest.reports.tables import Table, as_text, table

if TYPE_CHECKING:
    from tritone_loadtest.scoring.score import Scorer

Clip = tuple[Prompt, Speech]

# Only these engines speak the lists of sentences. All of them speak a text of each length.
_RIVALS = "tritone", "piper"
_WARM_UP_SENTENCES = 3
_WARM_UP_CHARS = 200

_SENTENCE_ROWS = {
    "first_audio_median_ms": ("First audible audio, median", "{:.1f} ms"),
    "first_audio_p95_ms": ("First audible audio, p95", "{:.1f} ms"),
    "underruns": ("Underruns", "{}"),
    "times_real_time": ("Speed of one stream", "{:.1f}x"),
    "wer_sentences": (f"Word errors, {len(SENTENCES)} sentences", "{:.1%}"),
    "wer_paragraph": (f"Word errors, {len(PARAGRAPH.split())}-word paragraph", "{:.1%}"),
}
_OVERALL_ROWS = {
    "peak_memory_mb": ("Peak memory", "{:.0f} MB"),
    "wer": ("Word errors", "{:.1%}"),
    "naturalness": ("Naturalness (DNSMOS, 1 to 5)", "{:.2f}"),
}


@dataclass(frozen=True)
class Comparison:
    """What to compare the server with, and how thoroughly."""

    peers: Sequence[str] | None  # As `start_peers` takes them.
    lengths_chars: Sequence[int]
    runs: int
    folder: Path | None  # It gets the audio and a page of plots.
    make_scorer: Callable[[], "Scorer"] | None  # It is called only once the timing is done.
    word_errors: bool  # Whether to score 50 sentences and a paragraph too.
    kokoro: str = "kokoro"  # Where that peer's files are: on the hub, or in this folder.


def run(settings: Settings, comparison: Comparison) -> dict[str, Any]:
    folder = comparison.folder
    if folder:
        # This needs matplotlib. If that is missing, it shows now and not after the timing.
        from tritone_loadtest.reports.pages import bench_page

        folder.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        peers = start_peers(comparison.peers, stack, comparison.kokoro)
        server = stack.enter_context(launch(settings))
        client = stack.enter_context(Client(server.address()))
        results = _measure(ServedTritone(client, server.process.pid), peers.speakers, comparison)

    notes = results["notes"] = peers.notes + _notes(results)
    tables = _tables(results)
    for title, cells in tables.items():
        print(f"{title}\n{as_text(cells)}\n")
    print("\n".join(notes))

    if folder:
        page = bench_page(notes, tables, results["engines"])
        (folder / "index.html").write_text(page, "utf-8")
    return results


def _measure(
    tritone: ServedTritone, peers: Mapping[str, Speaker], comparison: Comparison
) -> dict[str, Any]:
    speakers: dict[str, Speaker] = {"tritone": tritone, **peers}
    rivals = {name: speakers[name] for name in _RIVALS if name in speakers}
    engines: dict[str, Figures] = {name: {"lengths": []} for name in speakers}

    warm_up = SENTENCES_OF_60_TO_100_CHARS[:_WARM_UP_SENTENCES]
    sentences = SENTENCES_OF_60_TO_100_CHARS * comparison.runs
    for name, requests in time_in_turns(rivals, warm_up, sentences).items():
        engines[name].update(summarise(requests))

    results = {
        "cores": psutil.cpu_count(),
        "requests": len(sentences),
        "engines": engines,
        "server_memory_mb": tritone.resident_bytes() / 1e6,
    }
    if "piper" in rivals:
        ours_ms = engines["tritone"]["first_audio_median_ms"]
        pipers_ms = engines["piper"]["first_audio_median_ms"]
        results["first_audio_ratio"] = ours_ms / pipers_ms

    clips = _time_each_length(speakers, comparison, engines)
    for name, speaker in speakers.items():
        peak_bytes = speaker.peak_bytes()
        engines[name]["peak_memory_mb"] = peak_bytes / 1e6 if peak_bytes else None

    if comparison.make_scorer:
        scorer = comparison.make_scorer()
        _score_clips(clips, scorer, engines)
        if comparison.word_errors:
            _score_word_errors(rivals, scorer, engines)
    return results


def _time_each_length(
    speakers: Mapping[str, Speaker], comparison: Comparison, engines: dict[str, Figures]
) -> dict[str, list[Clip]]:
    """Adds each length's figures to `engines`, and returns each engine's clip of each length."""
    clips: dict[str, list[Clip]] = {name: [] for name in speakers}

    for chars in comparison.lengths_chars:
        text = text_of_length(chars)
        heard = time_in_turns(speakers, [text[:_WARM_UP_CHARS]], [text] * comparison.runs)

        for number, (name, requests) in enumerate(heard.items()):
            file_name = f"{number}-{len(text)}.wav"  # A peer's name may not suit a file.
            summary = summarise(requests)
            figures = {
                "chars": len(text),
                "first_audio_ms": summary["first_audio_median_ms"],
                "audio": file_name,
                "real_time_factor": 1 / summary["times_real_time"],
                "underruns": summary["underruns"],
            }
            engines[name]["lengths"].append(figures)

            speech = requests[0].speech()
            clips[name].append((Prompt(file_name, text), speech))
            if comparison.folder:
                speech.save(comparison.folder / file_name)

    return clips


def time_in_turns(
    speakers: Mapping[str, Speaker], warm_up: list[str], texts: list[str]
) -> dict[str, list[Heard]]:
    """Each speaker says each text. The requests of the warm-up are left out of the result."""
    heard: dict[str, list[Heard]] = {name: [] for name in speakers}
    progress = tqdm(warm_up + texts, "Timing", leave=False, disable=None)
    for seed, text in enumerate(progress):
        for name, speaker in speakers.items():
            time.sleep(REST_S)
            heard[name].append(speaker.listen(text, seed))
    return {name: requests[len(warm_up) :] for name, requests in heard.items()}


def summarise(requests: list[Heard]) -> Figures:
    first_audio_ms = []
    underruns = 0
    for heard in requests:
        playback = play(heard.arrivals, heard.sample_rate)
        underruns += playback.underruns
        if playback.audible_s is None:
            first_audio_ms.append(math.inf)
        else:
            first_audio_ms.append(1000 * playback.audible_s)

    audio_s = sum(heard.speech().duration_s for heard in requests)
    times_real_time = math.nan
    if audio_s:
        times_real_time = audio_s / sum(heard.last_arrival_s for heard in requests)

    return {
        "first_audio_median_ms": statistics.median(first_audio_ms),
        "first_audio_p95_ms": percentile(first_audio_ms, 95),
        "underruns": underruns,
        "times_real_time": times_real_time,
    }


def _score_clips(
    clips: Mapping[str, list[Clip]], scorer: "Scorer", engines: dict[str, Figures]
) -> None:
    for name, own_clips in clips.items():
        scores = scorer(tqdm(own_clips, f"Scoring {name}", disable=None))
        engines[name]["wer"] = scores["wer"]
        engines[name]["naturalness"] = scores["naturalness"]


def _score_word_errors(
    speakers: Mapping[str, Speaker], scorer: "Scorer", engines: dict[str, Figures]
) -> None:
    for name, speaker in speakers.items():
        engines[name]["wer_sentences"] = _word_error_rate(speaker, SENTENCES, scorer)
        engines[name]["wer_paragraph"] = _word_error_rate(speaker, [PARAGRAPH], scorer)


def _word_error_rate(speaker: Speaker, texts: list[str], scorer: "Scorer") -> float:
    clips = []
    for seed, text in enumerate(tqdm(texts, "Speaking", leave=False, disable=None)):
        clips.append((Prompt("", text), speaker.listen(text, seed).speech()))
    return scorer(tqdm(clips, "Listening", disable=None))["wer"]


def _notes(results: dict[str, Any]) -> list[str]:
    notes = []
    if "first_audio_ratio" in results:
        ratio = results["first_audio_ratio"]
        notes.append(f"Tritone's median first audio is {ratio:.2f} of Piper's.")

    memory_mb = results["server_memory_mb"]
    notes.append(f"On {results['cores']} cores. The server's processes hold {memory_mb:.0f} MB.")
    return notes


def _tables(results: dict[str, Any]) -> dict[str, Table]:
    """Each table by its title."""
    engines = results["engines"]
    rivals = {name: engines[name] for name in _RIVALS if name in engines}
    return {
        f"{results['requests']} sentences of 60 to 100 characters": table(rivals, _SENTENCE_ROWS),
        "First audible audio, median": _table_by_length(engines, "first_audio_ms", "{:.0f} ms"),
        "Real-time factor": _table_by_length(engines, "real_time_factor", "{:.3f}"),
        "Over all lengths": table(engines, _OVERALL_ROWS),
    }


def _table_by_length(engines: Mapping[str, Figures], figure: str, template: str) -> Table:
    columns = {}
    for name, engine in engines.items():
        columns[name] = {str(length["chars"]): length[figure] for length in engine["lengths"]}

    rows = {chars: (f"{chars} characters", template) for chars in columns["tritone"]}
    return table(columns, rows)
