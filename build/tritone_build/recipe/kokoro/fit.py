"""Fits the estimator to the measured passages, and finds each convolution's range for int8.

A passage's statistics are 18,432 numbers, which move together. So an estimate holds only their
first principal components, and the few directions in which they change the speech's loudness. A
ridge regression finds those from a description. A Gaussian kernel did a fifth better, which was not
worth a second kind of layer.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tritone_backend.stages import Arrays
from tritone_build.networks.kokoro_config import KokoroConfig

_HELD_OUT_SHARE = 0.05
_RIDGE = 10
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
    held_out = round(_HELD_OUT_SHARE * len(measured["means"]))

    # An error in a mean matters in proportion to that channel's deviation.
    log_deviations = measured["deviations"].log()
    units = torch.cat([log_deviations.mean(0).exp(), torch.ones_like(log_deviations[0])])
    statistics = torch.cat([measured["means"], log_deviations], 1) / units
    centre = statistics.mean(0)
    statistics = statistics - centre
    components = _components(statistics[held_out:], measured["sensitivity"] * units)

    estimates = statistics @ components.T
    descriptions = measured["description"]
    weight, bias = _ridge_regression(descriptions[held_out:], estimates[held_out:])

    errors = (descriptions[:held_out] @ weight.T + bias) @ components - statistics[:held_out]
    spread = statistics[:held_out].square().mean().sqrt()
    print(f"The statistics vary by {spread:.4f}, and are estimated within {errors.std():.4f}")

    tensors = {"estimator.linear.weight": weight, "estimator.linear.bias": bias}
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


def _ridge_regression(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and the bias of a linear map. Each input is penalised in its own units."""
    mean = inputs.mean(0)
    deviation = inputs.std(0)
    standardised = ((inputs - mean) / deviation).double()

    gram = standardised.T @ standardised + _RIDGE * torch.eye(inputs.shape[1])
    centred = (targets - targets.mean(0)).double()
    weight = torch.linalg.solve(gram, standardised.T @ centred).T.float() / deviation
    return weight, targets.mean(0) - weight @ mean
