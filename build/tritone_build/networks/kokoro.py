"""Kokoro 82M, a StyleTTS 2 model. Its text half needs a whole passage, and its generator streams.

    text       phonemes to their durations and encodings
    temporal   those encodings, each repeated for its duration, to what the generator reads
    whole      the same inputs to samples, exactly as the published model makes them
    step       the codec: a chunk of frames to samples

The first three keep no state. Their rows are padded, and `count` gives each row's own length.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Tensors
from .configs import Shapes, from_json
from .kokoro_config import (
    FEATURES_PER_TICK,
    SAMPLE_RATE,
    TICK_SAMPLES,
    TICKS_PER_FRAME,
    KokoroConfig,
)
from .kokoro_estimator import StatisticsDecoder, StatisticsEncoder, describe
from .kokoro_generator import Generator, Streamed, Whole
from .kokoro_layers import Lstm, Span, StyledBlock, convolve
from .kokoro_text import Albert, ContentEncoder, ProsodyEncoder, with_style
from .tails import Tails, empty_tails, tails_size

_HARMONICS = 9
_HARMONIC_AMPLITUDE = 0.1
_LOWEST_VOICED_HZ = 10
_FEATURE_SAMPLES = TICK_SAMPLES // FEATURES_PER_TICK
_EXAMPLE_LENGTH = 3


def network(stage: str, config: dict[str, Any], shapes: Shapes) -> nn.Module:
    sizes = from_json(KokoroConfig, config)
    return Codec(sizes) if stage == "codec" else TextHalf(sizes)


class Score(NamedTuple):
    """All that the generator is to perform. Each has two positions a tick, but for the source."""

    features: Tensor
    source: Tensor  # [B, samples]
    pitch: Tensor
    energy: Tensor
    span: Span


class TextHalf(nn.Module):
    """Everything that needs a whole passage. It has a generator too, for the method `whole`."""

    open_ended = ("symbols", "encodings")

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        self.config = config
        self.bert = Albert(config)
        self.bert_encoder = nn.Linear(config.albert_width, config.width)
        self.text_encoder = ContentEncoder(config)
        self.predictor = Predictor(config)
        self.decoder = Decoder(config)
        self.source = HarmonicSource()
        self.estimator = StatisticsEncoder(config)
        self.generator = Generator(config)

    def state(self, rows: int) -> Tensors:
        return {}

    def example(self, method: str, rows: int) -> Tensors:
        if method == "text":
            passage = {"symbols": torch.ones(rows, _EXAMPLE_LENGTH, dtype=torch.int64)}
        else:
            passage = {"encodings": torch.ones(rows, _EXAMPLE_LENGTH, 2 * self.config.width)}
        return {
            **passage,
            "style": torch.ones(rows, 2, self.config.style),
            "count": torch.full((rows, 1), _EXAMPLE_LENGTH),
        }

    def text(self, inputs: Tensors) -> Tensors:
        """The durations are in ticks, and have yet to be divided by the speed and rounded."""
        symbols = inputs["symbols"]
        style = inputs["style"][:, 1]
        span = Span(inputs["count"], symbols)

        context = self.bert_encoder(self.bert(symbols, span))
        prosody = self.predictor.text_encoder(context, style, span)
        content = self.text_encoder(symbols, span)
        return {
            "hidden": torch.cat([prosody, content], 2) * span.mask,
            "durations": self.predictor.durations(prosody, style, span),
        }

    def temporal(self, inputs: Tensors) -> Tensors:
        """Its outputs have a position for each tick, but for the one `estimate` of each row."""
        score = self.score(inputs)
        timbre = inputs["style"][:, 0]
        description = describe(score.features, score.pitch, score.energy, timbre, score.span)

        features = (score.features * score.span.mask).flatten(1)
        return {
            "hidden": features.unflatten(1, (-1, FEATURES_PER_TICK * self.config.width)),
            "source": score.source.unflatten(1, (-1, TICK_SAMPLES)),
            "estimate": self.estimator(description),
        }

    def whole(self, inputs: Tensors) -> Tensors:
        """Runtimes are compared by its `hidden` features, as rounding shifts the wave's phase."""
        score = self.score(inputs)
        timeline = Whole(score.span.count, score.features)
        audio = self.generator(score.features, score.source, inputs["style"][:, 0], timeline)

        ticks = Span(inputs["count"], inputs["encodings"])
        return {
            "audio": audio.unflatten(1, (-1, TICK_SAMPLES)) * ticks.mask,
            "hidden": score.features * score.span.mask,
        }

    def score(self, inputs: Tensors) -> Score:
        encodings = inputs["encodings"]
        style = inputs["style"]
        prosody = encodings[..., : self.config.width]
        content = encodings[..., self.config.width :]
        ticks = Span(inputs["count"], encodings)

        pitch, energy = self.predictor.curves(prosody, style[:, 1], ticks)
        features, span = self.decoder(content, pitch, energy, style[:, 0], ticks)
        return Score(features, self.source(pitch, span), pitch, energy, span)


class Predictor(nn.Module):
    """The prosody: how long each phoneme lasts, and the curves of pitch and energy."""

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        width = config.width
        self.text_encoder = ProsodyEncoder(config)
        self.lstm = Lstm(width + config.style, width)
        self.duration_proj = nn.Linear(width, config.max_duration)

        self.shared = Lstm(width + config.style, width)
        self.F0 = _curve_blocks(config)
        self.F0_proj = nn.Conv1d(width // 2, 1, 1)
        self.N = _curve_blocks(config)
        self.N_proj = nn.Conv1d(width // 2, 1, 1)

    def durations(self, prosody: Tensor, style: Tensor, span: Span) -> Tensor:
        x = self.lstm(with_style(prosody, style, span), span)
        return (self.duration_proj(x).sigmoid() * span.mask).sum(2)

    def curves(self, prosody: Tensor, style: Tensor, ticks: Span) -> tuple[Tensor, Tensor]:
        """The pitch in hertz and the energy, each [B, 2 T, 1]."""
        shared = self.shared(with_style(prosody, style, ticks), ticks)

        def curve(blocks: nn.ModuleList, projection: nn.Module) -> Tensor:
            x = shared
            span = ticks
            for block in blocks:
                x, span = block(x, style, span)
            return convolve(projection, x) * span.mask

        return curve(self.F0, self.F0_proj), curve(self.N, self.N_proj)


def _curve_blocks(config: KokoroConfig) -> nn.ModuleList:
    width = config.width
    return nn.ModuleList(
        [
            StyledBlock(width, width, config.style),
            StyledBlock(width, width // 2, config.style, doubles=True),
            StyledBlock(width // 2, width // 2, config.style),
        ]
    )


class Decoder(nn.Module):
    """From the content and the two curves to the generator's features."""

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        self.F0_conv = nn.Conv1d(1, 1, 3, stride=2, padding=1)
        self.N_conv = nn.Conv1d(1, 1, 3, stride=2, padding=1)
        self.asr_res = nn.Conv1d(config.width, config.decoder_skip, 1)
        self.encode = StyledBlock(config.width + 2, config.decoder_width, config.style)

        inputs = config.decoder_width + config.decoder_skip + 2
        blocks = [StyledBlock(inputs, config.decoder_width, config.style) for _ in range(3)]
        blocks.append(StyledBlock(inputs, config.width, config.style, doubles=True))
        self.decode = nn.ModuleList(blocks)

    def forward(
        self, content: Tensor, pitch: Tensor, energy: Tensor, style: Tensor, span: Span
    ) -> tuple[Tensor, Span]:
        curves = [convolve(self.F0_conv, pitch), convolve(self.N_conv, energy)]
        reminder = convolve(self.asr_res, content)

        x, span = self.encode(torch.cat([content, *curves], 2), style, span)
        for block in self.decode:
            x, span = block(torch.cat([x, reminder, *curves], 2), style, span)
        return x, span


class HarmonicSource(nn.Module):
    """A wave of the pitch's first harmonics, which is constant where there is no pitch."""

    def __init__(self) -> None:
        super().__init__()
        self.l_linear = nn.Linear(_HARMONICS, 1)

    def forward(self, pitch: Tensor, span: Span) -> Tensor:
        device = pitch.device
        harmonics = torch.arange(1, _HARMONICS + 1, device=device).to(torch.float32)
        turns_per_sample = pitch * harmonics / SAMPLE_RATE
        advance = (turns_per_sample - turns_per_sample.floor()) * _FEATURE_SAMPLES

        # The phase is known at the middle of each position, and runs straight from one to the next.
        at_middle = advance.cumsum(1).unsqueeze(2)
        since_last = F.pad(advance[:, 1:], (0, 0, 1, 0)).unsqueeze(2)
        until_next = F.pad(advance[:, 1:], (0, 0, 0, 1)).unsqueeze(2)
        samples = torch.arange(_FEATURE_SAMPLES, device=device).to(torch.float32).unsqueeze(1)
        from_middle = (samples + 0.5) / _FEATURE_SAMPLES - 0.5
        turns = at_middle + from_middle * torch.where(from_middle < 0, since_last, until_next)

        amplitude = _HARMONIC_AMPLITUDE * (pitch > _LOWEST_VOICED_HZ).to(torch.float32)
        sines = (2 * math.pi * turns).sin() * amplitude.unsqueeze(2)
        return (self.l_linear(sines).tanh().flatten(2) * span.mask).flatten(1)


class Codec(nn.Module):
    """The generator as a stream.

    A frame holds its features, its samples of the source, the timbre, and the passage's estimate.
    """

    open_ended = ("codes",)

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        self.width = config.width
        self.generator = Generator(config)
        self.estimator = StatisticsDecoder(config, self.generator.norm_channels)

        features = TICKS_PER_FRAME * FEATURES_PER_TICK * config.width
        self.frame_parts = [features, TICKS_PER_FRAME * TICK_SAMPLES, config.style, config.estimate]

    def state(self, rows: int) -> Tensors:
        return empty_tails(rows, tails_size(self))

    def example(self, method: str, rows: int) -> Tensors:
        return {"codes": torch.ones(rows, _EXAMPLE_LENGTH, sum(self.frame_parts))}

    def step(self, inputs: Tensors) -> Tensors:
        features, source, timbre, estimate = inputs["codes"].split(self.frame_parts, 2)
        features = features.flatten(1).unflatten(1, (-1, self.width))

        tails = Tails(inputs["tails"])
        timeline = Streamed(tails, *self.estimator(estimate[:, 0]))
        audio = self.generator(features, source.flatten(1), timbre[:, 0], timeline)
        return {"audio": audio, "tails": tails.next_state(), "position": inputs["position"] + 1}
