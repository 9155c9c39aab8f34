"""`tritone bench --model kokoro`: Kokoro through Triton, against the `kokoro-onnx` package.

It times both on the same cores, scores streamed speech against the exact mode's, and compares the
exact mode with the published graph.
"""

import statistics
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from tritone import Client, Speech
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_backend.voices.catalog import Voices
from tritone_bench.peers import adapters
from tritone_bench.peers.served import ServedTritone
from tritone_bench.peers.speaker import Heard
from tritone_bench.texts import ONE_TO_30_WORDS, SENTENCES_OF_60_TO_100_CHARS
from tritone_loadtest.prompts import Prompt
from tritone_loadtest.reports.summary import Figures
from tritone_loadtest.reports.tables import as_text, table

from .against_peers import summarise, time_in_turns

if TYPE_CHECKING:
    from tritone_loadtest.scoring.score import Scorer

_PACKAGE = "kokoro-onnx"
_SCORED_VOICES = ["af_heart", "am_michael", "bf_emma", "bm_george"]
_AUDIBLE_PEAK = 260
_EVERY_NTH_AGAINST_THE_GRAPH = 4

# DNSMOS moves by a tenth or more when a short clip starts a millisecond later. So a clip is heard
# at these delays in samples, which divide one of its frames, and gets the mean.
_DELAYS = (0, 60, 120, 180)

_SPEED_ROWS = {
    "first_audio_median_ms": ("First audible audio, median", "{:.0f} ms"),
    "first_audio_p95_ms": ("First audible audio, p95", "{:.0f} ms"),
    "underruns": ("Underruns", "{}"),
    "speech_per_s": ("Speech made in a second", "{:.2f} s"),
    "peak_memory_mb": ("Peak memory, summed over processes", "{:.0f} MB"),
    "proportional_memory_mb": ("Memory at the end, counting shared pages once", "{:.0f} MB"),
}
_QUALITY_ROWS = {
    "clips": ("Clips", "{}"),
    "wer": ("Word errors", "{:.1%}"),
    "naturalness": ("Naturalness (DNSMOS, 1 to 5)", "{:.3f}"),
    "worst_naturalness_loss": ("Most lost in one clip", "{:.2f}"),
    "worst_loss_in_one_hearing": ("The same, from one hearing of each", "{:.2f}"),
    "worst_loss_to_a_delay": ("Most lost by delaying a clip 2.5 ms", "{:.2f}"),
    "worst_level_change_db": ("Largest change of loudness, by BS.1770", "{:.2f} dB"),
    "worst_rms_change_db": ("Largest change of RMS level", "{:.2f} dB"),
}


def run(
    settings: Settings, graph: Path, runs: int, scorer: "type[Scorer] | None"
) -> dict[str, Any]:
    """`graph` is the published one, from which the bundle in `settings` was built."""
    bundle = Bundle.open(Path(settings.bundle))
    with launch(settings) as server, Client(server.address()) as client:
        ours = ServedTritone(client, server.process.pid)
        results: dict[str, Any] = {"speed": _time(ours, bundle, graph, runs)}
        print(as_text(table(results["speed"], _SPEED_ROWS)), flush=True)

        if scorer:
            voices = [voice for voice in _SCORED_VOICES if voice in bundle.voices] or bundle.voices
            cases = [(text, voice) for voice in voices for text in ONE_TO_30_WORDS]
            streamed = _speak(client, cases, exact=False)
            exact = _speak(client, cases, exact=True)

    if scorer:
        results["quality"] = compare_modes(cases, streamed, exact, scorer())
        print(f"\n{as_text(table(results['quality'], _QUALITY_ROWS))}\n", flush=True)
        results["against_graph"] = _compare_with_graph(cases, exact, bundle, graph)
    return results


def _time(ours: ServedTritone, bundle: Bundle, graph: Path, runs: int) -> dict[str, Figures]:
    """Both speak in the bundle's default voice."""
    styles = Voices(bundle).tensors(0)["styles"]
    with closing(adapters.LibraryPeer(adapters.kokoro_onnx, graph, styles.tobytes())) as package:
        speakers: dict[str, ServedTritone | adapters.LibraryPeer] = {
            "tritone": ours,
            _PACKAGE: package,
        }
        sentences = SENTENCES_OF_60_TO_100_CHARS
        heard = time_in_turns(speakers, sentences[:1], sentences * runs)

        figures = {}
        for name, requests in heard.items():
            figures[name] = summarise(requests)
            figures[name]["speech_per_s"] = _speech_per_s(requests)
            figures[name]["peak_memory_mb"] = speakers[name].peak_bytes() / 1e6
            figures[name]["proportional_memory_mb"] = speakers[name].proportional_bytes() / 1e6
    return figures


def _speech_per_s(requests: list[Heard]) -> float:
    """The package trims the closing silence, so it counts for neither engine."""
    speech_s = 0.0
    for heard in requests:
        audible = np.flatnonzero(np.abs(heard.speech().audio) >= _AUDIBLE_PEAK)
        speech_s += int(np.ptp(audible)) / heard.sample_rate
    return speech_s / sum(heard.last_arrival_s for heard in requests)


def _speak(client: Client, cases: Sequence[tuple[str, str]], exact: bool) -> list[Speech]:
    progress = tqdm(cases, "Speaking", leave=False, disable=None)
    return [client.speak(text, voice=voice, exact=exact) for text, voice in progress]


def compare_modes(
    cases: Sequence[tuple[str, str]], streamed: list[Speech], exact: list[Speech], scorer: "Scorer"
) -> dict[str, Figures]:
    """The scores of each mode. Each case is a text and a voice."""
    prompts = [Prompt(voice, text) for text, voice in cases]
    ours = _score(prompts, streamed, scorer)
    theirs = _score(prompts, exact, scorer)

    def of_each_clip(scores: Figures, figure: str) -> NDArray[np.float64]:
        return np.array([clip[figure] for clip in scores["each"]])

    exact_hearings = of_each_clip(theirs, "hearings")
    losses = exact_hearings - of_each_clip(ours, "hearings")
    level_changes = of_each_clip(ours, "loudness_lufs") - of_each_clip(theirs, "loudness_lufs")
    rms_changes = of_each_clip(ours, "rms_db") - of_each_clip(theirs, "rms_db")

    ours["worst_naturalness_loss"] = losses.mean(1).max()
    ours["worst_loss_in_one_hearing"] = losses[:, 0].max()
    ours["worst_level_change_db"] = np.abs(level_changes).max()
    ours["worst_rms_change_db"] = np.abs(rms_changes).max()
    theirs["worst_loss_to_a_delay"] = (exact_hearings[:, 0] - exact_hearings[:, 1]).max()
    return {"streamed": ours, "exact": theirs}


def _score(prompts: list[Prompt], clips: list[Speech], scorer: "Scorer") -> Figures:
    from tritone_loadtest.scoring.audio import loudness_lufs
    from tritone_loadtest.scoring.judges import Naturalness

    judge = Naturalness()
    pairs = list(zip(prompts, clips, strict=True))
    scores = scorer(tqdm(pairs, "Listening", leave=False, disable=None))

    for score, clip in zip(scores["each"], clips, strict=True):
        delayed = [np.pad(clip.audio, (delay, 0)) for delay in _DELAYS[1:]]
        later_hearings = [judge(audio, clip.sample_rate) for audio in delayed]
        score["hearings"] = [score["naturalness"], *later_hearings]
        score["loudness_lufs"] = loudness_lufs(clip)
        score["rms_db"] = _rms_db(clip)

    scores["naturalness"] = np.mean([score["hearings"] for score in scores["each"]])
    return scores


def _rms_db(clip: Speech) -> float:
    power = np.square(clip.audio, dtype=np.float64).mean()
    return float(10 * np.log10(power))


def _compare_with_graph(
    cases: Sequence[tuple[str, str]], exact: list[Speech], bundle: Bundle, graph: Path
) -> Figures:
    from tritone_bench.reference.published_kokoro import PublishedKokoro

    published = PublishedKokoro(graph, bundle)
    chosen = list(zip(cases, exact, strict=True))[::_EVERY_NTH_AGAINST_THE_GRAPH]
    matches = [published.compare(text, voice, speech) for (text, voice), speech in chosen]

    same = sum(match.same_durations for match in matches)
    distances_db = [match.spectral_distance_db for match in matches]
    print(
        f"The exact mode has the published graph's durations in {same} of {len(matches)} clips. "
        f"Their spectra differ by {statistics.fmean(distances_db):.2f} dB on average, "
        f"and by {max(distances_db):.2f} dB at most."
    )
    return {"same_durations": same, "spectral_distances_db": distances_db}
