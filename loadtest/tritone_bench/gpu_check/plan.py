"""The parts of the check, in the order that tells the most soonest, and how much work each does."""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tritone_backend.bundles.manifest import STAGES
from tritone_backend.launcher.binary import LaunchError, find_triton
from tritone_backend.runtimes.hardware import has_tensorrt
from tritone_bench.loads import BURST
from tritone_bench.stand_ins import KYUTAI, MODELS, QWEN

PART_LIMIT_S = 480


class Part(NamedTuple):
    model: str
    way: str

    def __str__(self) -> str:
        return f"{self.model}/{self.way}"

    def is_named_by(self, name: str) -> bool:
        """Its whole name, its model, its way, or the first word of its way."""
        return name in (str(self), self.model, self.way, self.way.partition("-")[0])


# Compiling a large model's engines can outlast one part. So each stage has its own, and `tensorrt` finds them cached.
_TENSORRT = *(f"tensorrt-{stage}" for stage in STAGES), "tensorrt"
_TRITON = "triton-latency", "triton-balanced"
_OTHERS = [model for model in MODELS if model not in (QWEN, KYUTAI)]

PARTS = [
    *(Part(model, way) for model in (QWEN, KYUTAI) for way in ("graphs", "fused")),
    *(Part(QWEN, way) for way in (*_TENSORRT, *_TRITON)),
    *(Part(model, "graphs") for model in _OTHERS),
    *(Part(KYUTAI, way) for way in (*_TENSORRT, *_TRITON)),
    *(Part(model, way) for model in _OTHERS for way in ("fused", *_TENSORRT)),
]


def usual_parts(device: str) -> list[Part]:
    """On a CPU the check is a rehearsal, so the slow ways run for one model only."""
    if device == "cpu":
        return [part for part in PARTS if part.model == QWEN or part.way == "graphs"]
    return PARTS


def why_skipped(part: Part, device: str) -> str | None:
    """What this machine lacks for the part."""
    if part.is_named_by("tensorrt"):
        if device == "cpu":
            return "TensorRT needs a GPU"
        if not has_tensorrt():
            return "TensorRT is not installed"
    if part.is_named_by("triton"):
        try:
            with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
                find_triton(Path(scratch))
        except LaunchError as error:
            return str(error)
        if not find_spec("tritonclient"):
            return "tritonclient is not installed"
    return None


class Scale(NamedTuple):
    slots: int  # on a GPU, fewer are taken if these do not fit
    timed_calls: int
    load_s: float  # of each Poisson load. 0 is none: a CPU cannot keep up with a full-size model
    burst: int


def scale(device: str, tiny: bool) -> Scale:
    if device != "cpu":
        return Scale(BURST, 20, 5 if tiny else 20, BURST)
    return Scale(4, 3, 0.5, 4) if tiny else Scale(1, 1, 0, 0)
