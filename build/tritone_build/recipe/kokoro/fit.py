"""Fits the estimator to the measured passages, and finds each convolution's range for int8.

A passage's statistics are 18,432 numbers, which move together. So an estimate holds only their
first principal components, and the few directions in which they change the speech's loudness. A
kernel ridge regression finds those from a description.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tritone_backend.stages import Arrays
from tritone_build.networks.kokoro_config import KokoroConfig
from tritone_build.networks.kokoro_estimator import StatisticsEncoder

_RIDGE = 1e-3
_LINEAR_SHARE = 0.1  # of the kernel, beside the Gaussian
_GAUSSIAN_SHARPNESS = 0.15
_EMPHASIS = 3  # of the voice, the length, the pitch and the energy, against each feature
_LOUDNESS_DIRECTIONS = 48

# A channel's range holds its peak in this share of passages. A rare clipped value does less harm
# than coarser steps for all the others.
_PEAK_QUANTILE = 0.9


def read_measurements(work: Path) -> dict[str, Tensor]:
    """Each measurement, with a row for each passage that has it."""
    rows = defaultdict(list)
    for path in sorted(work.glob("*.npz"), key=lambda path: int(path.stem)):
        with np.load(path) as file:
            for name, values in file.items():
                rows[name].append(values)
    return {name: torch.tensor(np.stack(values)) for name, values in rows.items()}


def fit(measured: dict[str, Tensor]) -> Arrays:
    """The tensors of `estimator.safetensors`. It prints the error on passages that it left out."""
    held_out = len(measured["means"]) - KokoroConfig.known_passages

    # An error in a mean matters in proportion to that channel's deviation.
    log_deviations = measured["deviations"].log()
    units = torch.cat([log_deviations.mean(0).exp(), torch.ones_like(log_deviations[0])])
    statistics = torch.cat([measured["means"], log_deviations], 1) / units
    centre = statistics.mean(0)
    statistics = statistics - centre
    components = _components(statistics[held_out:], measured["sensitivity"] * units)

    estimates = statistics @ components.T
    descriptions = measured["description"]
    encoder = _fit_encoder(descriptions[held_out:], estimates[held_out:])

    errors = encoder(descriptions[:held_out]) @ components - statistics[:held_out]
    spread = statistics[:held_out].square().mean().sqrt()
    print(f"The statistics vary by {spread:.4f}, and are estimated within {errors.std():.4f}")

    tensors = {f"estimator.{name}": values for name, values in encoder.state_dict().items()}
    weights = (components * units).T.chunk(2)
    biases = (centre * units).chunk(2)
    for name, matrix, offset in zip(("means", "log_deviations"), weights, biases, strict=True):
        tensors[f"estimator.{name}.weight"] = matrix.half()  # These are most of the file.
        tensors[f"estimator.{name}.bias"] = offset
    for name, peaks in measured.items():
        if name.endswith(".peak"):
            tensors[name] = peaks.quantile(_PEAK_QUANTILE, 0)
    return {name: values.contiguous().numpy() for name, values in tensors.items()}


def _components(statistics: Tensor, sensitivities: Tensor) -> Tensor:
    """Orthonormal directions, with a row for each value of an estimate."""

    def principal(rows: Tensor, count: int) -> Tensor:
        return torch.linalg.svd(rows, full_matrices=False).Vh[:count]

    common = principal(statistics, KokoroConfig.estimate - _LOUDNESS_DIRECTIONS)
    not_covered = sensitivities - sensitivities @ common.T @ common
    return torch.cat([common, principal(not_covered, _LOUDNESS_DIRECTIONS)])


def _fit_encoder(descriptions: Tensor, estimates: Tensor) -> StatisticsEncoder:
    config = KokoroConfig()
    descriptions = descriptions.double()
    mean = descriptions.mean(0)
    scale = _emphases(config, descriptions.shape[1]) / descriptions.std(0)
    inputs = (descriptions - mean) * scale

    axes = torch.linalg.svd(inputs, full_matrices=False).Vh[: config.estimate]
    axes = axes * _GAUSSIAN_SHARPNESS**0.5
    places = inputs @ axes.T
    kernel = _LINEAR_SHARE * inputs @ inputs.T + (-torch.cdist(places, places).square()).exp()
    corrections = torch.linalg.solve(kernel + _RIDGE * torch.eye(len(kernel)), estimates.double())

    linear = _LINEAR_SHARE * corrections.T @ inputs
    tensors = {"known_places": places, "corrections": corrections}
    for name, weight in (("linear", linear * scale), ("place", axes * scale)):
        tensors[f"{name}.weight"] = weight
        tensors[f"{name}.bias"] = -weight @ mean

    encoder = StatisticsEncoder(config)
    encoder.load_state_dict(tensors)
    return encoder.requires_grad_(False)


def _emphases(config: KokoroConfig, described: int) -> Tensor:
    """A weight for each value that `describe` gives. Together they have a length of 1."""
    emphases = torch.full([described], float(_EMPHASIS))
    means_and_deviations = emphases[config.style + 1 :].view(2, -1)
    means_and_deviations[:, : config.width] = 1
    return emphases / emphases.norm()
