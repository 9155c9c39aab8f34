"""The parts of the check, which of them this machine can run, and how much work each does."""

import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tritone_backend.bundles.manifest import STAGES
from tritone_backend.launcher.binary import LaunchError, find_triton
from tritone_backend.launcher.install_hint import install_hint
from tritone_backend.runtimes.hardware import has_tensorrt
from tritone_bench.loads import BURST_REQUESTS
from tritone_bench.random_models.stand_ins import KOKORO, KYUTAI, MODELS, QWEN


class Part(NamedTuple):
    """A model, and a way of running it."""

    model: str
    way: str

    def __str__(self) -> str:
        return f"{self.model}/{self.way}"

    @property
    def kind(self) -> str:
        """The first word of its way: graphs, fused, tensorrt or triton."""
        return self.way.partition("-")[0]

    @property
    def variant(self) -> str:
        """The rest of its way, if any: a stage for tensorrt, or a profile for triton."""
        return self.way.partition("-")[2]

    def is_named_by(self, name: str) -> bool:
        return name in (str(self), self.model, self.way, self.kind)


def _parts(models: list[str], ways: list[str]) -> list[Part]:
    parts = [Part(model, way) for model in models for way in ways]
    return [part for part in parts if part != (KOKORO, "tensorrt-depth")]  # It has no depth stage.


# Compiling a large model's engines can take longer than one part may. So each stage has a part of
# its own, and the part `tensorrt` then finds all the engines in the cache.
_TENSORRT_WAYS = [*(f"tensorrt-{stage}" for stage in STAGES), "tensorrt"]
_TRITON_WAYS = ["triton-latency", "triton-balanced"]
_SMALLER_MODELS = [model for model in MODELS if model not in (QWEN, KYUTAI)]

# The parts that tell the most go first, in case the check is cut short.
PARTS = [
    *_parts([QWEN, KYUTAI], ["graphs", "fused"]),
    *_parts([QWEN], _TENSORRT_WAYS + _TRITON_WAYS),
    *_parts(_SMALLER_MODELS, ["graphs"]),
    *_parts([KYUTAI], _TENSORRT_WAYS + _TRITON_WAYS),
    *_parts(_SMALLER_MODELS, ["fused", *_TENSORRT_WAYS]),
]

# What the client, the launcher and the `tts` model import, beyond what the other parts need.
_MODULES_FOR_TRITON = "tritonclient", "grpc", "psutil", "pydantic"


def usual_parts(device: str) -> list[Part]:
    """On a CPU the check is a rehearsal, so the slow ways run for one model only."""
    if device == "cpu":
        return [part for part in PARTS if part.model == QWEN or part.way == "graphs"]
    return PARTS


def why_skipped(part: Part, device: str) -> str | None:
    """What this machine lacks for the part, if anything."""
    if part.kind == "tensorrt":
        return _why_no_tensorrt(device)
    if part.kind == "triton":
        return _why_no_triton(device)
    return None


def _why_no_tensorrt(device: str) -> str | None:
    if device == "cpu":
        return "TensorRT needs a GPU"
    if not has_tensorrt():
        return "TensorRT is not installed"
    return None


def _why_no_triton(device: str) -> str | None:
    try:
        with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
            find_triton(Path(scratch))
    except LaunchError as error:
        return str(error)

    modules = list(_MODULES_FOR_TRITON)
    if device == "cpu":
        modules.append("onnxruntime")
    for module in modules:
        if not find_spec(module):
            return f"{module} is not installed"

    uses_the_wheel = not shutil.which("tritonserver")
    if uses_the_wheel and not _tritone_is_installed():
        return f"Triton's wheel finds Tritone only where it is installed: {install_hint('server')}"
    return None


def _tritone_is_installed() -> bool:
    """`./run` puts Tritone on PYTHONPATH, which the interpreter in Triton's wheel ignores."""
    command = [sys.executable, "-I", "-c", "import tritone_backend.triton"]
    return subprocess.call(command, stderr=subprocess.DEVNULL) == 0


class Workload(NamedTuple):
    """How much work a part does."""

    slots: int  # A GPU takes fewer if these do not fit.
    timed_calls: int  # At each shape of each stage.
    load_s: float  # The length of each Poisson load. With 0, no load is offered.
    burst_requests: int


def workload(device: str, tiny: bool) -> Workload:
    if device != "cpu":
        load_s = 5 if tiny else 20
        return Workload(
            slots=BURST_REQUESTS, timed_calls=20, load_s=load_s, burst_requests=BURST_REQUESTS
        )
    if tiny:
        return Workload(slots=4, timed_calls=3, load_s=0.5, burst_requests=4)

    # A CPU cannot keep up with a model of the published size, so it is offered no load.
    return Workload(slots=1, timed_calls=1, load_s=0, burst_requests=0)
