"""Training batches: sentences joined into utterances, laid out step by step as the engine will."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tritone_backend.families.dsm.word_machine import NOTHING, Pacing, WordMachine

IGNORED = -100
LABELLED = [3, 6]
"""A frame's first codes name the phoneme at these latents. The codec ignores them. They tell the model
where in the text it is, which the sound alone does poorly: without them it drops syllables."""
_LEAD_IN = 2  # latents before an utterance's first phoneme: any more would delay first audio
_PAUSE = (10, 24)  # latents added between sentences; the range also shifts the frame grid


@dataclass
class Sentence:
    tokens: list[list[int]]  # of each word
    bare_last: list[int]  # the last word without its punctuation
    starts: NDArray[np.int64]  # the latent at which each word starts
    codes: NDArray[np.int16]  # one a latent
    labels: NDArray[np.int16]  # which phoneme each latent belongs to, or follows


class Examples:
    def __init__(
        self, sentences: list[Sentence], pacing: Pacing, config: dict[str, Any], delay: int
    ) -> None:
        self._sentences, self._pacing, self._delay = sentences, pacing, delay
        self._frame_latents, self._card = config["n_q"] - len(LABELLED), config["card"]
        self._tail = config["tts_config"]["final_padding"]

    def batch(self, rows: int, steps: int, seed: int) -> dict[str, Tensor]:
        """Each row packs several utterances, which `utterance` numbers; the last is cut short."""
        rng, packed = random.Random(seed), []
        for _ in range(rows):
            row: list[dict[str, NDArray[np.int64]]] = []
            while sum(len(u["text"]) for u in row) < steps:
                utterance = self._utterance(rng)
                row.append(utterance | {"utterance": np.full(len(utterance["text"]), len(row))})
            packed.append({name: np.concatenate([u[name] for u in row])[:steps] for name in row[0]})
        return {
            name: torch.from_numpy(np.stack([row[name] for row in packed])) for name in packed[0]
        }

    def _utterance(self, rng: random.Random) -> dict[str, NDArray[np.int64]]:
        width = self._frame_latents
        words: list[list[int]] = []
        starts: list[int] = []
        latents = np.zeros((0, 2), np.int64)  # a code and a label each
        while not words or (rng.random() < 0.55 and len(words) < 40):
            sentence = rng.choice(self._sentences)
            skipped = 0 if words else max(sentence.starts[0] - _LEAD_IN, 0)
            if words:
                latents = np.pad(latents, ((0, rng.randint(*_PAUSE)), (0, 0)), "edge")
            words += sentence.tokens
            starts += ((sentence.starts - skipped + len(latents)) // width).tolist()
            latents = np.concatenate(
                [latents, np.stack([sentence.codes, sentence.labels], 1)[skipped:]]
            )
        if rng.random() < 0.25:
            words[-1] = sentence.bare_last
        starts.append(len(latents) // width)  # the end of the text is asked for like a word

        machine = WordMachine(self._pacing)
        machine.waiting.extend(words)
        text: list[int] = []
        decisions = []
        left = self._delay + self._tail
        while left:
            due = len(text) >= starts[len(words) - len(machine.waiting)]
            decisions.append(int(due) if machine.forced is None else IGNORED)
            text.append(machine.output(due))
            machine.advance(due)
            left -= machine.ended

        size = (len(text) - self._delay) * width
        frames = np.pad(latents, ((0, max(size - len(latents), 0)), (0, 0)), "edge")[:size].reshape(
            -1, width, 2
        )
        codes = np.concatenate([frames[:, LABELLED, 1], frames[:, :, 0]], 1)
        codes = np.pad(codes, ((self._delay, 0), (0, 0)), constant_values=NOTHING)
        return {
            "last_text": np.array([self._pacing.text_card, *text[:-1]]),
            "last_codes": np.pad(codes[:-1], ((1, 0), (0, 0)), constant_values=self._card),
            "text": np.array(text),
            "word": np.array(decisions),
            "codes": codes,
        }
