"""Runs a bundle's stages over a clip, for the families' cloning."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.stages import Arrays

from .clips import Wave


def load_for_cloning(bundle: Bundle, stage: str) -> OnnxStage:
    """The stage on the CPU, in float32, with one row."""
    return OnnxStage(bundle, stage, 1)


def run_in_order(stage: OnnxStage, calls: Iterable[Arrays]) -> list[Arrays]:
    """Starts the stage's one row from zeros, and makes each call. Returns each call's outputs."""
    outputs = []
    for index, inputs in enumerate(calls):
        row = {
            "rows": np.array([0], np.int64),
            "fresh": np.array([index == 0], np.int64),
        }
        outputs.append(stage("step", row | inputs))
    return outputs


def encode(bundle: Bundle, samples: Wave) -> NDArray[Any]:
    """The clip as the model's own frames, one in each row. Silence fills up the last frame."""
    missing = -len(samples) % bundle.frame_samples
    frames = np.pad(samples, (0, missing)).reshape(-1, 1, bundle.frame_samples)

    encoder = load_for_cloning(bundle, "encoder")
    outputs = run_in_order(encoder, [{"audio": frame} for frame in frames])
    return np.concatenate([output["codes"] for output in outputs])
