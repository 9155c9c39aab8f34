"""Training batches: sentences joined into utterances, laid out step by step as the engine will."""

import random
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tritone_backend.families.dsm.word_machine import NOTHING, Move, Pacing, WordMachine
from tritone_build.networks.dsm_config import DsmConfig

IGNORED = -100  # a target that adds nothing to the loss

PAUSE_LATENTS = (10, 24)  # between sentences. Having a range also shifts the grid of frames.
_CHANCE_OF_ANOTHER_SENTENCE = 0.55
_ENOUGH_WORDS = 40
_CHANCE_OF_NO_FINAL_PUNCTUATION = 0.25

Integers = NDArray[np.int64]
Steps = dict[str, Integers]
"""The model's inputs and targets, each with a row for every step."""


@dataclass
class Sentence:
    """A sentence's tokens, and the codes of the teacher's reading of it."""

    tokens: list[list[int]]  # of each word
    previews: list[list[int]]  # of each word, as it was read before the next had come
    bare_last: list[int]  # the tokens of the last word without its punctuation
    starts: Integers  # the latent at which each word starts
    codes: NDArray[np.int16]  # one for each latent


@dataclass
class _Utterance:
    """Some sentences in a row, with pauses between them."""

    words: list[list[int]]  # the tokens of each
    previews: list[list[int]]
    start_frames: list[int]  # of each word, and then of the end, which is asked for like a word
    codes: Integers  # one for each latent


class Examples:
    """Makes random batches from a set of sentences."""

    def __init__(
        self,
        sentences: list[Sentence],
        pacing: Pacing,
        config: DsmConfig,
        delay_steps: int,
        final_padding: int,
    ) -> None:
        self._sentences = sentences
        self._pacing = pacing
        self._config = config
        self._frame_latents = config.n_q
        self._delay_steps = delay_steps
        self._final_padding = final_padding

    def batch(self, rows: int, steps: int, seed: int) -> dict[str, Tensor]:
        rng = random.Random(seed)
        all_rows = [self._row(steps, rng) for _ in range(rows)]

        batch = {}
        for name in all_rows[0]:
            batch[name] = torch.from_numpy(np.stack([row[name] for row in all_rows]))
        return batch

    def _row(self, steps: int, rng: random.Random) -> Steps:
        """Packs several utterances, which `utterance` numbers. The last one is cut short."""
        parts: list[Steps] = []
        filled = 0
        while filled < steps:
            part = self._lay_out(self._draw_utterance(rng))
            length = len(part["text"])
            part["utterance"] = np.full(length, len(parts))
            parts.append(part)
            filled += length

        row = {}
        for name in parts[0]:
            row[name] = np.concatenate([part[name] for part in parts])[:steps]
        return row

    def _draw_utterance(self, rng: random.Random) -> _Utterance:
        words: list[list[int]] = []
        previews: list[list[int]] = []
        start_frames: list[int] = []
        codes = np.zeros(0, np.int64)

        while True:
            sentence = rng.choice(self._sentences)
            if words:
                codes = _extended(codes, rng.randint(*PAUSE_LATENTS))

            words += sentence.tokens
            previews += sentence.previews
            starts = len(codes) + sentence.starts
            start_frames += (starts // self._frame_latents).tolist()
            codes = np.concatenate([codes, sentence.codes])

            if rng.random() >= _CHANCE_OF_ANOTHER_SENTENCE or len(words) >= _ENOUGH_WORDS:
                break

        if rng.random() < _CHANCE_OF_NO_FINAL_PUNCTUATION:
            words[-1] = sentence.bare_last
            previews[-1] = sentence.bare_last
        start_frames.append(len(codes) // self._frame_latents)
        return _Utterance(words, previews, start_frames, codes)

    def _lay_out(self, utterance: _Utterance) -> Steps:
        text, decisions = self._text_stream(utterance)
        codes = self._audio_stream(utterance, len(text))

        # A step reads what the step before it made. The first reads ids just past each table's own.
        start_codes = np.full((1, self._config.n_q), self._config.card)
        return {
            "last_text": np.array([self._config.text_card, *text[:-1]]),
            "last_codes": np.concatenate([start_codes, codes[:-1]]),
            "text": np.array(text),
            "word": np.array(decisions),
            "codes": codes,
        }

    def _text_stream(self, utterance: _Utterance) -> tuple[list[int], list[int]]:
        """For each step, the word machine's output, and whether the model should take a word."""
        machine = WordMachine(self._pacing)
        machine.waiting.extend(utterance.previews)

        text: list[int] = []
        decisions = []
        steps_left = self._delay_steps + self._final_padding  # counted from the end of the text
        while steps_left:
            next_word = len(utterance.words) - len(machine.waiting)
            if machine.waiting:
                machine.waiting[0] = utterance.words[next_word]
            is_due = len(text) >= utterance.start_frames[next_word]
            decisions.append(int(is_due) if machine.move is Move.MODEL_DECIDES else IGNORED)
            text.append(machine.output(is_due))

            machine.advance(is_due)
            if machine.ended:
                steps_left -= 1
        return text, decisions

    def _audio_stream(self, utterance: _Utterance, steps: int) -> Integers:
        """Each step's codes [steps, Q]. There are none during the delay."""
        needed = (steps - self._delay_steps) * self._frame_latents
        missing = max(needed - len(utterance.codes), 0)
        frames = _extended(utterance.codes, missing)[:needed].reshape(-1, self._frame_latents)
        return np.pad(frames, ((self._delay_steps, 0), (0, 0)), constant_values=NOTHING)


def _extended(codes: Integers, count: int) -> Integers:
    """Repeats the last code this many more times."""
    return np.concatenate([codes, codes[-1:].repeat(count)])
