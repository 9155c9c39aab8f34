"""What the codec learns from: the teacher's speech, beside its codes and its pitch."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from . import pitch
from .codebook import Codebook
from .examples import PAUSE_LATENTS
from .teacher import SOUND_LOOKAHEAD, Reading, Teacher

HOPS = 448  # in a recording, which makes 5.2 s

# The codec cannot know the teacher's noise, so it would learn a blur of it. Piper's own is 0.667.
# With none at all, the teacher hums at the rate of its latents.
_LATENT_NOISE = 0.2


@dataclass
class Recording:
    """Some sentences in a row, of which the last is cut short."""

    codes: Tensor  # [hops + lookahead]
    audio: Tensor  # [hops * 256], in float16
    octaves: Tensor  # [hops]
    periodicity: Tensor  # [hops]


def record(
    teacher: Teacher, readings: list[Reading], codebook: Codebook, seed: int
) -> list[Recording]:
    """The teacher speaks from its own means, so the codec learns to put back what codes lose."""
    generator = torch.Generator().manual_seed(seed)
    recordings = []
    for row in _rows(readings, random.Random(seed)):
        means = _joined([reading.means[ids] for reading, ids in row])
        scales = _joined([reading.log_scales[ids] for reading, ids in row]).float().exp()
        codes = _joined([codebook.encode(reading).numpy()[ids] for reading, ids in row])

        noise = _LATENT_NOISE * torch.randn(means.shape, generator=generator)
        audio = teacher.sound(means + scales * noise)
        tracked = pitch.track(audio)
        recordings.append(Recording(codes, audio.half(), tracked.octaves, tracked.periodicity))
    return recordings


def _rows(
    readings: list[Reading], rng: random.Random
) -> Iterator[list[tuple[Reading, np.ndarray]]]:
    """Each recording's readings, with the id that each of their latents belongs to.

    They pause as the utterances do that the transformers learn from.
    """
    row: list[tuple[Reading, np.ndarray]] = []
    for reading in readings:
        durations = reading.durations.copy()
        durations[-1] += rng.randint(*PAUSE_LATENTS)
        ids = np.arange(len(durations)).repeat(durations)
        row.append((reading, ids))
        if sum(len(ids) for _, ids in row) >= HOPS + SOUND_LOOKAHEAD:
            yield row
            row = []


def _joined(parts: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(parts)[: HOPS + SOUND_LOOKAHEAD].copy())
