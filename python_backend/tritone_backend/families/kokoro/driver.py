"""Feeds Kokoro: it finds a voice's styles, begins generations, and batches their calls."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.options import Options
from tritone_backend.stages import Arrays, Call, passage_lengths
from tritone_backend.text.words import Word
from tritone_backend.voices.catalog import Voices

from .accents import Accent
from .family import KokoroFamily
from .generation import KokoroGeneration, Limits
from .script import Script, Speaker, Vocabulary


class KokoroDriver:
    """The `Driver` of Kokoro."""

    language: str | None = None  # Each voice has its own.

    def __init__(self, family: KokoroFamily, voices: Voices) -> None:
        bundle = family.bundle
        self._family = family
        self._voices = voices
        self._vocabulary = Vocabulary((bundle.folder / "tokenizer.json").read_bytes())
        self._styles: dict[int, NDArray[np.float32]] = {}  # of the voices that have been asked for

        lengths = passage_lengths(bundle)
        self._limits = Limits(symbols=lengths["text"][-1] - 2, ticks=lengths["step"][-1])

        self._pronounce = _as_letters
        if not bundle.config.get("reads_letters"):
            from .phonemes import pronounce  # It needs eSpeak, which the GPU check may lack.

            self._pronounce = pronounce

        # eSpeak reads its files now, and not while the first caller waits.
        for accent in {family.accent(voice) for voice in bundle.voices}:
            self._pronounce([Word("ready", 0)], accent)

    def check(self, options: Options) -> None:
        options.refuse("second_voice", "guidance", "instruction")
        self._speaker(options.voice)

    def begin(
        self, options: Options, random: np.random.Generator, before: KokoroGeneration | None
    ) -> KokoroGeneration:
        speaker = self._speaker(options.voice)
        return KokoroGeneration(options, speaker, self._limits, before)

    def inputs(
        self, call: Call, generations: Sequence[KokoroGeneration], slots: list[int]
    ) -> Arrays:
        name = "symbols" if call.operation == "text" else "encodings"
        rows = [generation.sequence for generation in generations]
        return {
            "rows": np.array(slots),
            name: _padded(rows),
            "count": np.array([[len(row)] for row in rows]),
            "style": np.array([generation.style for generation in generations]),
        }

    def advance(self, generations: Sequence[KokoroGeneration], outputs: Arrays) -> None:
        for row, generation in enumerate(generations):
            generation.advance({name: array[row] for name, array in outputs.items()})

    def _speaker(self, voice: str) -> Speaker:
        styles = []
        for name, weight in self._family.blend(voice):
            key = self._voices.checked_key(name)
            if key not in self._styles:
                longest = self._limits.symbols
                self._styles[key] = self._voices.tensors(key)["styles"][:longest].copy()
            styles.append((weight, self._styles[key]))
        return Speaker(partial(self._script, self._family.accent(voice)), styles)

    def _script(self, accent: Accent, words: Sequence[Word]) -> Script:
        return Script.of(words, self._pronounce(words, accent), self._vocabulary)


def _as_letters(words: Sequence[Word], accent: Accent) -> list[str]:
    """For a stand-in with random weights."""
    return [word.said for word in words]


def _padded(rows: list[NDArray[Any]]) -> NDArray[Any]:
    longest = max(rows, key=len)
    padded = np.zeros((len(rows), *longest.shape), longest.dtype)
    for number, row in enumerate(rows):
        padded[number, : len(row)] = row
    return padded
