"""The codec while it is trained."""

import random

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tritone_build.networks.attention import Tensors
from tritone_build.networks.harmonic import HarmonicCodec, HarmonicConfig
from tritone_build.networks.synthesiser import GRAINS_PER_HOP, SAMPLE_RATE, Controls
from tritone_build.networks.tails import Tails

from .codebook import Codebook
from .pitch import UNVOICED, VOICED
from .recordings import HOPS, Recording
from .teacher import PHONEMES

_GAIN = 2.0  # This takes the teacher's level to -20 LUFS.
_SOUND_COMPONENTS = 16
_CLEARLY_VOICED = 0.9  # a periodicity
_QUIET_LOGIT = -7.0  # Envelopes start here.

# The long window hears each harmonic, and the short one each plosive.
_LONG_WINDOW = 1024
_SHORT_WINDOW = 256
_BANDS = 40
_LEAST_POWER = 1e-10


class CodecStudent(nn.Module):
    """A `HarmonicCodec` that learns to give the spectra of the teacher's speech.

    It plays at the teacher's pitch, so that their harmonics meet, and learns the pitch apart.
    """

    loss_weights = (
        ("spectra", 30.0),
        ("bands", 1.0),
        ("pitch", 2.0),
        ("glide", 12.0),
        ("buzz", 10.0),
        ("breath", 3.0),
    )

    def __init__(self, config: HarmonicConfig, codebook: Codebook, bfloat16: bool) -> None:
        super().__init__()
        self.in_bfloat16 = bfloat16
        self._to_bands = _band_matrix()
        self.codec = HarmonicCodec(config)

        # A code's vector starts as its sound, beside a vector that its phoneme's codes share.
        phonemes = torch.randn(2 * PHONEMES, config.code_dim - _SOUND_COMPONENTS)
        vectors = torch.cat([codebook.sounds(_SOUND_COMPONENTS), phonemes[codebook.labels]], 1)
        self.codec.embedding.weight.data.copy_(vectors)
        self.codec.head.weight.data.mul_(0.1)
        self.codec.head.bias.data[1:] = _QUIET_LOGIT

    def forward(self, batch: Tensors) -> Tensor:
        """The losses that `loss_weights` names."""
        controls, audio = self._play(batch)
        wanted = _GAIN * batch["audio"].float()

        short = _power(audio, _SHORT_WINDOW)
        wanted_short = _power(wanted, _SHORT_WINDOW)
        long_loss = _compressed_distance(_power(audio, _LONG_WINDOW), _power(wanted, _LONG_WINDOW))
        spectra_loss = long_loss + _compressed_distance(short, wanted_short)

        # A band's power hardly depends on the noise's draw, and its logarithm hears the quiet.
        bands = (short @ self._to_bands).log()
        bands_loss = F.l1_loss(bands, (wanted_short @ self._to_bands).log())

        is_voiced = batch["periodicity"] > VOICED
        is_unvoiced = batch["periodicity"] < UNVOICED
        trust = torch.where(is_voiced, 1.0, 0.1)
        pitch_errors = controls.octaves[..., 0] - batch["octaves"]
        pitch_loss = (trust * pitch_errors.abs()).mean()
        # A pitch that is a little off is not heard, but one that trembles is.
        glide_loss = (trust[:, 1:] * pitch_errors.diff().abs()).mean()

        # Harmonics are steadier than noise, so the spectra alone would have them hum in a hiss.
        buzz_loss = (_loudness(controls.harmonics) * is_unvoiced).mean()
        # They would also have noise cover each harmonic that the tracked pitch misses. More weight
        # on this leaves no noise at all, and the voice then buzzes through its closures.
        is_clear = batch["periodicity"] > _CLEARLY_VOICED
        breath_loss = (_loudness(controls.noise) * is_clear).mean()
        return torch.stack(
            [spectra_loss, bands_loss, pitch_loss, glide_loss, buzz_loss, breath_loss]
        )

    def _play(self, batch: Tensors) -> tuple[Controls, Tensor]:
        codec = self.codec
        codes = batch["codes"][:, : HOPS + codec.config.lookahead_codes]
        state = codec.state(len(codes))
        tails = Tails(state["tails"])
        with torch.autocast("cpu", enabled=self.in_bfloat16):
            features = codec.features(codes, tails)
        controls = codec.controls(features)

        at_pitch = controls._replace(octaves=batch["octaves"][..., None])
        grains = batch["first_grain"] + torch.arange(GRAINS_PER_HOP * HOPS)
        audio, _ = codec.synthesiser(at_pitch, grains, batch["phase"], tails)
        return controls, audio


def recordings_batch(recordings: list[Recording], rows: int, seed: int) -> Tensors:
    """Each row has a noise and a phase of its own, so that the codec can rely on neither."""
    rng = random.Random(seed)
    chosen = rng.choices(recordings, k=rows)

    batch = {name: torch.stack([vars(row)[name] for row in chosen]) for name in vars(chosen[0])}
    batch["first_grain"] = torch.tensor([[rng.randrange(1 << 16)] for _ in chosen])
    batch["phase"] = torch.tensor([[rng.random()] for _ in chosen])
    return batch


def _power(audio: Tensor, window_samples: int) -> Tensor:
    """[B, frames, bins]. Noise has the same power whatever the window."""
    window = torch.hann_window(window_samples)
    frames = audio.unfold(1, window_samples, window_samples // 2)
    spectra = torch.view_as_real(torch.fft.rfft(frames * (window / window.norm())))
    return spectra[..., 0].square() + spectra[..., 1].square() + _LEAST_POWER


def _compressed_distance(power: Tensor, wanted: Tensor) -> Tensor:
    return F.l1_loss(_compressed(power.sqrt()), _compressed(wanted.sqrt()))


def _loudness(envelopes: Tensor) -> Tensor:
    """[B, T, points] to [B, T]."""
    return _compressed(envelopes.sigmoid() + _LEAST_POWER).mean(2)


def _compressed(amplitude: Tensor) -> Tensor:
    """The fourth root, which grows about as loudness does."""
    return amplitude.sqrt().sqrt()


def _band_matrix() -> Tensor:
    """Sums the short window's bins into overlapping bands, which widen with frequency."""
    warped = torch.log1p(torch.fft.rfftfreq(_SHORT_WINDOW, 1 / SAMPLE_RATE) / 2000)
    places = warped / warped[-1] * (_BANDS - 1)
    return (1 - (places[:, None] - torch.arange(_BANDS)).abs()).clamp(min=0)
