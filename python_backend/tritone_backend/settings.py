"""A server's settings, and how they reach the models inside Triton."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

MAX_SLOTS, MAX_LOAD = 1024, 1000
MAX_IDLE_TIMEOUT_S, MAX_WAIT_S = 3600, 86_400
STALL_TIMEOUT_S = 20.0  # unless one is set, or the model is slow
RUNTIMES = "onnx", "tensorrt", "torch"
PROFILES = "latency", "balanced", "throughput"
_MAX_CODEC_WORKERS = 8


def cores() -> int:
    """How many this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    bundle: str = ""  # its folder
    slots: int = 32
    idle_timeout_s: float = 30.0
    inline_stages: bool = False
    runtime: str = ""  # this and the device are chosen for the machine, where they are empty
    device: str = ""
    profile: str = "balanced"
    float32: bool = False  # no int8 on a CPU
    max_queued_s: float = (
        300.0  # of audio that a stream's reader has not taken; then the stream waits...
    )
    read_timeout_s: float = 300.0  # ...for this long
    stall_timeout_s: float = 0.0  # for a stage's call. 0 chooses one for the model's speed
    max_load: float = (
        0.0  # the share of real time that streams are admitted up to. 0 is the profile's
    )
    no_inline_stages: bool = False  # keeps the stages as Triton models, whatever the profile

    def __post_init__(self) -> None:
        if not 1 <= self.slots <= MAX_SLOTS:
            raise ValueError(f"slots must be from 1 to {MAX_SLOTS}, not {self.slots}")
        if not 0 < self.idle_timeout_s <= MAX_IDLE_TIMEOUT_S:
            raise ValueError(f"the idle timeout must be over 0 and at most {MAX_IDLE_TIMEOUT_S} s")
        if not (1 <= self.max_queued_s <= MAX_WAIT_S and 1 <= self.read_timeout_s <= MAX_WAIT_S):
            raise ValueError(
                f"the most queued audio and the read timeout must be from 1 to {MAX_WAIT_S:,} s"
            )
        if not 0 <= self.stall_timeout_s <= MAX_WAIT_S:
            raise ValueError(f"the stall timeout must be from 0 to {MAX_WAIT_S:,} s")
        if not 0 <= self.max_load <= MAX_LOAD:
            raise ValueError(f"the most load must be from 0 to {MAX_LOAD}, not {self.max_load:g}")
        if self.runtime not in ("", *RUNTIMES):
            raise ValueError(
                f"the runtime must be one of {', '.join(RUNTIMES)}, not {self.runtime!r}"
            )
        if self.profile not in PROFILES:
            raise ValueError(
                f"the profile must be one of {', '.join(PROFILES)}, not {self.profile!r}"
            )
        if self.inline_stages and self.no_inline_stages:
            raise ValueError("inline_stages and no_inline_stages cannot both be set")
        if not re.fullmatch(r"|cpu|cuda(:[0-9]{1,3})?", self.device):
            raise ValueError(f"the device must be cpu, cuda or cuda:N, not {self.device!r}")

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def inline(self) -> bool:
        """Whether the stages run inside the `tts` model. With neither setting, the profile decides."""
        if self.no_inline_stages:
            return False
        return self.inline_stages or self.profile != "balanced"

    @property
    def codec_workers(self) -> int:
        """Beside the engine, each core decodes a stream of its own. A Triton model takes one call at a time."""
        if self.inline and self.runtime in ("onnx", ""):
            return min(cores(), self.slots, _MAX_CODEC_WORKERS)
        return 1

    def environment(self) -> dict[str, str]:
        return {f"TRITONE_{name.upper()}": str(value) for name, value in vars(self).items()}

    @classmethod
    def read(cls, parameters: Mapping[str, str]) -> "Settings":
        """Each from a model's `parameters` in config.pbtxt, or else from the environment."""

        def get(name: str, default: Any) -> Any:
            text = parameters.get(name) or os.environ.get(f"TRITONE_{name.upper()}") or str(default)
            return (
                text.lower() in ("1", "true") if isinstance(default, bool) else type(default)(text)
            )

        if not get("bundle", ""):
            raise ValueError(
                'no bundle is set: run `export TRITONE_BUNDLE="$(tritone build builtin)"` first'
            )
        return cls(**{field.name: get(field.name, field.default) for field in fields(cls)})
