"""`tritone bench --capacity`: Tritone under load, against Piper offline with every core busy."""

import itertools
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritone import Client
from tritone_backend.cores import cores
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_bench.peers.starting import start_piper
from tritone_bench.texts import SENTENCES_OF_60_TO_100_CHARS
from tritone_bench.timing import REST_S
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.listener import COMPLETE, Record, listen
from tritone_loadtest.load import Load, highest_rate
from tritone_loadtest.playback import percentile
from tritone_loadtest.prompts import Prompt
from tritone_loadtest.reports.summary import COLUMNS, Figures, summarise
from tritone_loadtest.reports.tables import as_text, table
from tritone_loadtest.traffic import Plan

if TYPE_CHECKING:
    from tritone_loadtest.scoring.score import Scorer

_TEXTS = SENTENCES_OF_60_TO_100_CHARS

# The full load is this many times Piper's rate, so that random arrivals do not offer less than it.
_FULL_LOAD = 1.25
_FIRST_TRY = 2.5  # The search for the highest clean load starts at this many times Piper's rate.
_SCORED_CLIPS = 50
_ROWS = {"offered_audio_s_per_s": ("Audio seconds a second, offered", "{:.1f}"), **COLUMNS}


def run(
    settings: Settings, seconds: float, make_scorer: Callable[[], "Scorer"] | None
) -> dict[str, Any]:
    """`seconds` is the length of each load. `make_scorer` is called once the timing is done."""
    with (
        launch(settings) as server,
        Client(server.address(), retries=0) as client,
        tempfile.TemporaryDirectory(prefix="tritone-") as scratch,
    ):
        idle = _speak_one_at_a_time(client)
        idle_ms = [1000 * record.audible_s for record in idle if record.audible_s is not None]
        sentence_s = sum(record.audio_s for record in idle) / len(idle)
        piper_rate = _piper_offline_rate(seconds / 2)

        folder = Path(scratch)
        loads = _Loads(server.address(), seconds, sentence_s, folder)
        at_full_load = loads.offer("full", _FULL_LOAD * piper_rate, audio_folder=folder)
        clean_rate = highest_rate(loads.is_clean_at, _FIRST_TRY * piper_rate) or 1
        loads.offer("half", clean_rate / 2)
        loads.offer("twice", 2 * max(clean_rate, _FULL_LOAD * piper_rate))

        results = {
            "piper_audio_s_per_s": piper_rate,
            "idle_first_audio_median_ms": percentile(idle_ms, 50),
            "runs": loads.figures,
        }
        if make_scorer:
            results["scores"] = _score(make_scorer(), at_full_load, folder, client)

    _print(results)
    return results


class _Loads:
    """The runs of the load tester against one server, and the figures of each by its name."""

    def __init__(self, address: str, seconds: float, sentence_s: float, scratch: Path) -> None:
        prompts = scratch / "prompts.txt"
        prompts.write_text("\n".join(_TEXTS), "utf-8")

        self.figures: dict[str, Figures] = {}
        self._load = Load(address, duration_s=seconds, prompts=prompts)
        self._sentence_s = sentence_s

    def offer(
        self, name: str, audio_s_per_s: float, audio_folder: Path | None = None
    ) -> list[Record]:
        rate = self._rate(audio_s_per_s)
        records = self._load.run(rate, audio_folder)
        for record in records:
            if record.failed:
                raise MeasurementError(f"a request failed at {rate} a second: {record.outcome}")

        self.figures[name] = self._summarise(records, audio_s_per_s)
        return records

    def is_clean_at(self, audio_s_per_s: float) -> bool:
        """Whether all callers are served with no underrun. The last such load is named "clean"."""
        records = self._load.run(self._rate(audio_s_per_s))
        is_clean = all(record.outcome == COMPLETE and not record.underruns for record in records)
        if is_clean:
            self.figures["clean"] = self._summarise(records, audio_s_per_s)
        return is_clean

    def _rate(self, audio_s_per_s: float) -> float:
        """In requests a second."""
        return round(audio_s_per_s / self._sentence_s, 2)

    def _summarise(self, records: list[Record], audio_s_per_s: float) -> Figures:
        return {
            "rate": self._rate(audio_s_per_s),
            "offered_audio_s_per_s": audio_s_per_s,
            **summarise(records, self._load.warm_up_s, self._load.duration_s),
        }


def _speak_one_at_a_time(client: Client) -> list[Record]:
    records = []
    for seed, text in enumerate(_TEXTS * 2):
        time.sleep(REST_S)
        record, _ = listen(client, Plan(0, text, seed), time.monotonic(), words_a_second=0)
        records.append(record)
    return records


def _piper_offline_rate(seconds: float) -> float:
    """Audio seconds a second from a process of one thread on each core, which is Piper's best."""
    with ThreadPoolExecutor(cores()) as threads:
        rates = [threads.submit(_one_piper_rate, seconds) for _ in range(cores())]
    return sum(rate.result() for rate in rates)


def _one_piper_rate(seconds: float) -> float:
    with closing(start_piper(threads=1)) as piper:
        piper.listen(_TEXTS[0], seed=0)  # This loads the voice.

        texts = itertools.cycle(_TEXTS)
        audio_s = 0.0
        spent_s = 0.0
        started = time.monotonic()
        while spent_s < seconds:
            audio_s += piper.listen(next(texts), seed=0).speech().duration_s
            spent_s = time.monotonic() - started
        return audio_s / spent_s


def _score(
    scorer: "Scorer", records: list[Record], audio_folder: Path, client: Client
) -> dict[str, Figures]:
    """Scores the last clips of the full load, and the same requests made to the idle server."""
    from tritone_loadtest.scoring.score import read_audio

    with_audio = [record for record in records if record.audio]
    under_load = []
    idle = []
    for record in with_audio[-_SCORED_CLIPS:]:
        prompt = Prompt("", record.text)
        under_load.append((prompt, read_audio(audio_folder / str(record.audio))))
        idle.append((prompt, client.speak(record.text, seed=record.seed)))

    return {"idle": scorer(idle), "full": scorer(under_load)}


def _print(results: dict[str, Any]) -> None:
    runs = results["runs"]
    print(as_text(table(runs, _ROWS)))

    piper_rate = results["piper_audio_s_per_s"]
    print(f"\nPiper offline makes {piper_rate:.1f} a second.")
    if "clean" in runs:
        share = runs["clean"]["audio_s_per_s"] / piper_rate
        print(f"With no refusal and no underrun, Tritone sustains {share:.2f}x that.")
    else:
        print("Tritone had a refusal or an underrun at every load that was tried.")

    idle_ms = results["idle_first_audio_median_ms"]
    half_load_ms = runs["half"]["first_audio_p95_ms"]
    if half_load_ms:
        print(
            f"Idle, the median first audio is {idle_ms:.1f} ms; "
            f"p95 at half the load is {half_load_ms / idle_ms:.2f}x."
        )

    if "scores" in results:
        from tritone_loadtest.scoring import score

        print()
        print(as_text(table(results["scores"], score.COLUMNS)))
