"""What the supervisor is asked to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tritone_backend.settings import STALL_TIMEOUT_S, Settings
from tritone_gateway.rules import Certificate

DEFAULT_TRITON_PORTS = {"grpc": 8001, "http": 8000, "metrics": 8002}
DEFAULT_GATEWAY_PORT = 8080


class ConfigError(Exception):
    """What was asked for cannot be served. The message says why."""


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """A model, and the choices that go into its bundle."""

    source: str  # "builtin", a hub id, a pushed URL or a folder.
    voices: Sequence[str] = ()
    codebooks: int | None = None

    @property
    def name(self) -> str:
        """What the gateway calls it."""
        return Path(self.source).name


@dataclass(frozen=True, kw_only=True)
class AccessConfig:
    """Where the server listens, and who may call it."""

    host: str
    triton_host: str | None  # None chooses one that opens no way round the keys.
    gateway_port: int | None  # None is the default port, or a free one if that is in use.
    keys: Mapping[str, str] = field(repr=False)  # Each has its label.
    no_auth: bool  # Whether anyone may call a gateway that is on a public address.
    allowed_origins: Sequence[str]
    max_connections: int
    max_requests_per_minute: int
    certificate: Certificate | None
    wyoming_host: str | None  # None chooses one that opens no way round the keys.
    wyoming_port: int | None  # None leaves it off.


@dataclass(frozen=True, kw_only=True)
class GpuBudget:
    """A limit on GPU memory, from which the number of slots follows."""

    gigabytes: float
    slots: int | None  # The slots that must fit. None takes as many as do.


@dataclass(frozen=True, kw_only=True)
class ServeConfig:
    """Everything that `serve` needs to know."""

    model: ModelConfig
    access: AccessConfig
    settings: Settings  # As they were asked for: the bundle is filled in once it is built.
    gpu_budget: GpuBudget | None
    triton_ports: dict[str, int]  # For grpc, http and metrics.
    local: bool  # Whether to run the engine in this process, without Triton.
    balancer: str | None  # The HOST:PORT that the gateway speaks through, if not its own Triton.
    drain_timeout_s: float

    @property
    def hung_after_s(self) -> float:
        """How long Triton or the gateway may go without answering before it is restarted."""
        return self.settings.stall_timeout_s or STALL_TIMEOUT_S
