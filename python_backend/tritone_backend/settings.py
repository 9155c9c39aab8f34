"""A server's settings, and how they reach the models inside Triton."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from .cores import cores

RUNTIMES = ("onnx", "tensorrt", "torch")
PROFILES = ("latency", "balanced", "throughput")

MAX_SLOTS = 1024
MAX_LOAD = 1000
MAX_IDLE_TIMEOUT_S = 3600
MAX_WAIT_S = 86_400
MAX_ADMISSION_WAIT_S = 30
STALL_TIMEOUT_S = 20.0  # unless one is set, or the model is slow
MAX_SEED = 2**64 - 1
RANDOM_SEED = -1  # In place of a seed, this has each stream draw its own.

_MAX_CODEC_CORES = 8
_DEVICE = re.compile(r"cpu|cuda(:[0-9]{1,3})?")


@dataclass(frozen=True)
class Settings:
    """What an operator chooses for a server. A value that is out of range raises ValueError."""

    bundle: str = ""  # the bundle's folder
    slots: int = 32  # the most streams at once
    idle_timeout_s: float = 30.0  # how long a stream may wait for text
    inline_stages: bool = False  # runs the stages inside the `tts` model, whatever the profile

    # Where these are empty, they are chosen for the machine.
    runtime: str = ""
    device: str = ""

    profile: str = "balanced"
    float32: bool = False  # turns int8 off on a CPU

    # A stream pauses once it is `max_queued_s` of audio ahead of its reader, and ends if it stays
    # paused for `read_timeout_s`.
    max_queued_s: float = 300.0
    read_timeout_s: float = 300.0

    # How long a stage may take to answer a call. 0 chooses that by the model's speed.
    stall_timeout_s: float = 0.0

    # The share of real time up to which streams are admitted. 0 takes the profile's.
    max_load: float = 0.0

    no_inline_stages: bool = False  # keeps the stages as Triton models, whatever the profile

    # How long a newcomer to a full server waits for room. Behind a balancer, a caller that can
    # try another replica is refused at once.
    admission_wait_s: float = 0.5
    behind_balancer: bool = False

    # The most audio for a stream whose caller answers no marks, all of which Triton may have to
    # hold. The longest text takes about 6,700 s.
    max_unmarked_s: float = 7500.0

    lexicon: str = ""  # a file of pronunciations for every stream
    seed: int = RANDOM_SEED  # for the streams that give none

    def __post_init__(self) -> None:
        self._check_ranges()
        self._check_choices()

    def _check_ranges(self) -> None:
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
        if not 0 <= self.admission_wait_s <= MAX_ADMISSION_WAIT_S:
            raise ValueError(f"the admission wait must be from 0 to {MAX_ADMISSION_WAIT_S} s")
        if not 1 <= self.max_unmarked_s <= MAX_WAIT_S:
            raise ValueError(f"the most unmarked audio must be from 1 to {MAX_WAIT_S:,} s")
        if not 0 <= self.max_load <= MAX_LOAD:
            raise ValueError(f"the most load must be from 0 to {MAX_LOAD}, not {self.max_load:g}")
        if self.seed != RANDOM_SEED and not 0 <= self.seed <= MAX_SEED:
            raise ValueError(f"the seed must be from 0 to {MAX_SEED}, not {self.seed}")

    def _check_choices(self) -> None:
        if self.runtime != "" and self.runtime not in RUNTIMES:
            choices = ", ".join(RUNTIMES)
            raise ValueError(f"the runtime must be one of {choices}, not {self.runtime!r}")
        if self.profile not in PROFILES:
            choices = ", ".join(PROFILES)
            raise ValueError(f"the profile must be one of {choices}, not {self.profile!r}")
        if self.inline_stages and self.no_inline_stages:
            raise ValueError("inline_stages and no_inline_stages cannot both be set")
        if self.device != "" and not _DEVICE.fullmatch(self.device):
            raise ValueError(f"the device must be cpu, cuda or cuda:N, not {self.device!r}")

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def inline(self) -> bool:
        """Whether the stages run inside the `tts` model. Unless told, the profile decides."""
        if self.no_inline_stages:
            return False
        return self.inline_stages or self.profile != "balanced"

    @property
    def codec_cores(self) -> int:
        """On a CPU, how many streams are decoded at once, each on a core of its own."""
        if self.runtime in ("onnx", ""):
            return min(cores(), self.slots, _MAX_CODEC_CORES)
        return 1

    @property
    def codec_workers(self) -> int:
        """How many codec calls run at once.

        A codec that is a Triton model takes one call at a time, with a stream for each core in it.
        """
        return self.codec_cores if self.inline else 1

    def environment(self) -> dict[str, str]:
        """The variables from which `read` gets these settings back, in another process."""
        return {_variable(name): str(value) for name, value in vars(self).items()}

    @classmethod
    def read(cls, parameters: Mapping[str, str]) -> "Settings":
        """Takes each setting from the `parameters` of a config.pbtxt, or else the environment."""
        values = {}
        for setting in fields(cls):
            text = parameters.get(setting.name) or os.environ.get(_variable(setting.name))
            if text:
                values[setting.name] = _parse(text, type(setting.default))

        if "bundle" not in values:
            raise ValueError(
                'no bundle is set: run `export TRITONE_BUNDLE="$(tritone build builtin)"` first'
            )
        return cls(**values)


def _variable(setting: str) -> str:
    return f"TRITONE_{setting.upper()}"


def _parse(text: str, kind: type) -> Any:
    if kind is bool:
        return text.lower() in ("1", "true")
    return kind(text)
