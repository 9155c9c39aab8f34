"""Runs the published model on random passages, and records what its generator's norms measure."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tritone_backend.families.kokoro.accents import accent_of
from tritone_backend.families.kokoro.phonemes import pronounce
from tritone_backend.families.kokoro.script import Script, Vocabulary
from tritone_backend.stages import Arrays
from tritone_backend.text.words import Word
from tritone_build.checkpoints.kokoro_graph import read_graph
from tritone_build.checkpoints.kokoro_voices import NAMES, read_styles
from tritone_build.networks.catalog import loaded_network
from tritone_build.networks.kokoro import Score
from tritone_build.networks.kokoro_estimator import describe
from tritone_build.networks.kokoro_generator import SnakeConv
from tritone_build.networks.kokoro_layers import NORM_EPSILON

from .passages import passage

# Short passages have the most unusual statistics, and cost the least to measure. So after the first
# seeds, there are only those.
_MIXED_SEEDS = 960
_MIXED_LENGTHS = [1, 1, 2, 3, 4, 6, 8, 12, 20]
_SHORT_LENGTHS = [1, 1, 2, 3]

_SENSITIVITY_SEEDS = range(_MIXED_SEEDS, _MIXED_SEEDS + 64)

_BLEND_SHARE = 0.25
_OTHER_SPEED_SHARE = 0.2
_SPEEDS = (0.6, 2.0)


class _Recorder:
    """The timeline of one passage with no padding. It keeps the statistics that it measures."""

    def __init__(self) -> None:
        self.means: list[Tensor] = []
        self.deviations: list[Tensor] = []

    def widen(self, x: Tensor, before: int, after: int) -> Tensor:
        return F.pad(x, (0, 0, before, after))

    def limit(self, activated: Tensor) -> Tensor:
        return activated

    def delay(self, x: Tensor, positions: int) -> Tensor:
        return x

    def statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean = x.mean(1, keepdim=True)
        deviation = ((x - mean).square().mean(1, keepdim=True) + NORM_EPSILON).sqrt()
        self.means.append(mean.flatten())
        self.deviations.append(deviation.flatten())
        return mean, deviation


class _Replayer(_Recorder):
    """The timeline of one passage whose statistics are given."""

    def __init__(self, means: Tensor, deviations: Tensor) -> None:
        self._unused = torch.stack([means, deviations])

    def statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation = self._unused[:, : x.shape[2]]
        self._unused = self._unused[:, x.shape[2] :]
        return mean, deviation


class Measurer:
    """The published model, with the voices of a checkpoint's folder."""

    def __init__(self, folder: Path) -> None:
        published = read_graph(folder / "onnx/model.onnx")
        tensors = {name: torch.tensor(values) for name, values in published.items()}
        self._network = loaded_network("temporal", {"family": "kokoro"}, tensors)
        self._vocabulary = Vocabulary((folder / "tokenizer.json").read_bytes())
        self._voices = {name: read_styles(folder / f"voices/{name}.bin") for name in NAMES}

        self._peaks: dict[str, Tensor] = {}
        for name, part in self._network.named_modules():
            if isinstance(part, SnakeConv):
                self._watch_peaks(name, part)

    @torch.no_grad()
    def measure(self, seed: int) -> Arrays:
        """A passage's description and statistics, and the peaks of each convolution's input."""
        lengths = _MIXED_LENGTHS if seed < _MIXED_SEEDS else _SHORT_LENGTHS
        inputs = self._random_passage(lengths, random.Random(seed))
        score = self._network.score(inputs)
        timbre = inputs["style"][:, 0]
        description = describe(score.features, score.pitch, score.energy, timbre, score.span)

        recorder = _Recorder()
        self._network.generator(score.features, score.source, timbre, recorder)
        measured = {
            "description": description[0],
            "means": torch.cat(recorder.means),
            "deviations": torch.cat(recorder.deviations),
            **self._peaks,
        }
        if seed in _SENSITIVITY_SEEDS:
            measured["sensitivity"] = self._sensitivity(score, timbre, measured)
        return {name: values.numpy() for name, values in measured.items()}

    @torch.enable_grad()
    def _sensitivity(self, score: Score, timbre: Tensor, measured: dict[str, Tensor]) -> Tensor:
        """The gradient of the speech's log power, by the means and then the log deviations."""
        statistics = torch.cat([measured["means"], measured["deviations"].log()]).requires_grad_()
        means, log_deviations = statistics.chunk(2)
        timeline = _Replayer(means, log_deviations.exp())
        audio = self._network.generator(score.features, score.source, timbre, timeline)
        return torch.autograd.grad(audio.square().mean().log(), statistics)[0]

    def _random_passage(self, lengths: list[int], chance: random.Random) -> dict[str, Tensor]:
        name = chance.choice(NAMES)
        styles = self._voices[name]
        if chance.random() < _BLEND_SHARE:
            styles = styles + chance.random() * (self._voices[chance.choice(NAMES)] - styles)
        speed = chance.uniform(*_SPEEDS) if chance.random() < _OTHER_SPEED_SHARE else 1

        accent = accent_of(name)
        words = [Word(text, 0) for text in passage(accent.language, lengths, chance).split()]
        script = Script.of(words, pronounce(words, accent), self._vocabulary)

        symbols = torch.tensor(script.padded())[None]
        style = torch.tensor(styles[len(script.symbols) - 1])[None]
        count = torch.tensor([[symbols.shape[1]]])
        text = self._network.text({"symbols": symbols, "style": style, "count": count})

        ticks = (text["durations"][0] / speed).round().clamp(min=1).long()
        encodings = text["hidden"].repeat_interleave(ticks, 1)
        return {"encodings": encodings, "style": style, "count": ticks.sum().reshape(1, 1)}

    def _watch_peaks(self, name: str, part: SnakeConv) -> None:
        def keep(_conv: Any, inputs: tuple[Tensor]) -> None:
            self._peaks[f"{name}.peak"] = inputs[0][0].detach().abs().amax(1)

        part.conv.register_forward_pre_hook(keep)


def measure_into(work: Path, folder: Path, seeds: range) -> None:
    """Writes a file for each seed that has none yet, so a run that was stopped can go on."""
    torch.set_num_threads(1)
    measurer = Measurer(folder)
    for seed in seeds:
        path = work / f"{seed}.npz"
        if not path.exists():
            unfinished = work / f"{seed}.part"
            with unfinished.open("wb") as file:
                np.savez(file, **measurer.measure(seed))
            unfinished.rename(path)
