"""`tritone bench --quality`: how clear and how natural the built-in voice is, beside Piper.

No training or tuning may use these texts. `tritone_loadtest.prompts` has sentences for that.
"""

import re
import statistics
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from tritone import Client
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_bench.peers.served import ServedTritone
from tritone_bench.peers.speaker import Speaker
from tritone_bench.peers.starting import start_piper
from tritone_bench.texts import ONE_WORD_REPLIES, SPELLED_NAMES, UNSEEN_SENTENCES
from tritone_loadtest.prompts import Prompt
from tritone_loadtest.reports.summary import Figures
from tritone_loadtest.reports.tables import as_text, table

if TYPE_CHECKING:
    from tritone_loadtest.scoring.score import Scorer

_REPLY_SEEDS = 3
_DRAWN_SENTENCES = 3

_ROWS = {
    "wer": (f"Word errors in {len(UNSEEN_SENTENCES)} sentences", "{:.1%}"),
    "naturalness": ("Naturalness (DNSMOS, 1 to 5)", "{:.2f}"),
    "loudness_lufs": ("Loudness, median", "{:.1f} LUFS"),
    "replies_right": (f"One-word replies right, of {len(ONE_WORD_REPLIES) * _REPLY_SEEDS}", "{}"),
    "names_right": (f"Spelled names right, of {len(SPELLED_NAMES)}", "{}"),
}


def run(settings: Settings, scorer: "Scorer", folder: Path | None) -> dict[str, Any]:
    """`folder` gets a picture of both engines' spectrograms."""
    with (
        launch(settings) as server,
        Client(server.address()) as client,
        closing(start_piper()) as piper,
    ):
        speakers: dict[str, Speaker] = {
            "tritone": ServedTritone(client, server.process.pid),
            "piper": piper,
        }
        if folder:
            _draw(speakers, folder)
        engines = {name: _score(speaker, scorer) for name, speaker in speakers.items()}

    print(as_text(table(engines, _ROWS)))
    return {"engines": engines}


def _score(speaker: Speaker, scorer: "Scorer") -> Figures:
    from tritone_loadtest.scoring.audio import loudness_lufs

    clips = []
    for seed, text in enumerate(tqdm(UNSEEN_SENTENCES, "Speaking", leave=False, disable=None)):
        clips.append((Prompt(str(seed), text), speaker.listen(text, seed).speech()))
    figures = scorer(tqdm(clips, "Listening", leave=False, disable=None))
    figures["loudness_lufs"] = statistics.median(loudness_lufs(speech) for _, speech in clips)

    def misheard(texts: list[str], seeds: int, essence: Callable[[str], str]) -> list[list[str]]:
        """Each text that was heard as another, with what was heard."""
        mistakes = []
        for text in texts:
            for seed in range(seeds):
                speech = speaker.listen(text, seed).speech()
                heard = scorer.recogniser.transcribe(speech.audio, speech.sample_rate)
                if essence(heard) != essence(text):
                    mistakes.append([text, heard])
        return mistakes

    replies = misheard(ONE_WORD_REPLIES, _REPLY_SEEDS, scorer.recogniser.normalize)
    names = misheard(SPELLED_NAMES, 1, _letters)
    return figures | {
        "replies_right": len(ONE_WORD_REPLIES) * _REPLY_SEEDS - len(replies),
        "names_right": len(SPELLED_NAMES) - len(names),
        "misheard": replies + names,
    }


def _letters(text: str) -> str:
    """Whisper writes a spelled name with hyphens, with stops, or as one word."""
    return re.sub("[^a-z]", "", text.lower())


def _draw(speakers: dict[str, Speaker], folder: Path) -> None:
    from tritone_loadtest.reports.plots import draw_spectrograms

    rows = []
    for text in UNSEEN_SENTENCES[:_DRAWN_SENTENCES]:
        rows.append({name: each.listen(text, seed=0).speech() for name, each in speakers.items()})
    folder.mkdir(parents=True, exist_ok=True)
    draw_spectrograms(rows, folder / "spectrograms.png")
