"""The flags and the environment that `tritonserver` is started with."""

import json
import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tritone_backend.settings import Settings

from .ports import bracket_ipv6

# Variables that our models read, beside the settings.
STAGE_KEY = "TRITONE_STAGE_KEY"
ALLOWED_ORIGINS = "TRITONE_ALLOWED_ORIGINS"

# We use none of these, and Triton 2.51 has published flaws in them.
_CLOSED_APIS = "shared-memory,model-repository,logging,trace"

# Each model's pool of shared memory starts with this much. The built-in voice at full load needs
# about half of it, and would outgrow Triton's default of 1 MiB in the middle of a call.
_SHARED_MEMORY_POOL_BYTES = 4 * 2**20

_PROTOCOLS = "grpc", "http", "metrics"
_PING_MS = 20_000  # A caller that has vanished is dropped after twice this time.
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def server_flags(repository: Path, shared_memory_prefix: str) -> list[str]:
    return [
        f"--model-repository={repository}",
        f"--backend-config=python,shm-region-prefix-name={shared_memory_prefix}",
        f"--backend-config=python,shm-default-byte-size={_SHARED_MEMORY_POOL_BYTES}",
        "--allow-gpu-metrics=false",
        "--log-info=false",
        "--disable-auto-complete-config",  # Completing would start each model's process twice.
        "--model-load-thread-count=8",
        f"--grpc-keepalive-time={_PING_MS}",
        f"--grpc-keepalive-timeout={_PING_MS}",
        "--grpc-http2-max-pings-without-data=0",
        # A gateway pings its balancer, which may pass that on.
        "--grpc-keepalive-permit-without-calls=true",
        "--grpc-http2-min-recv-ping-interval-without-data=1000",
        *_access_flags(),
    ]


def _access_flags() -> list[str]:
    """Triton can close an API only by asking for a header, so it asks for one that nobody has."""
    closed = f"{_CLOSED_APIS}:closed-by-tritone={secrets.token_hex()}"
    return [
        f"--grpc-restricted-protocol={closed}",
        f"--http-restricted-api={closed}",
        # `triton/origins.py` reads these.
        "--http-header-forward-pattern=^(origin|host)$",
        "--grpc-header-forward-pattern=^(origin|user-agent)$",
    ]


def port_flags(host: str, ports: dict[str, int]) -> list[str]:
    """Opens a port for each protocol in `ports`, and turns the other protocols off."""
    flags = []
    for protocol in _PROTOCOLS:
        if protocol not in ports:
            flags.append(f"--allow-{protocol}=false")
            continue

        bound_host = bracket_ipv6(host) if protocol == "grpc" else host
        flags.append(f"--allow-{protocol}=true")
        flags.append(f"--{protocol}-address={bound_host}")
        flags.append(f"--{protocol}-port={ports[protocol]}")
    return flags


def models_environment(settings: Settings, allowed_origins: Sequence[str] = ()) -> dict[str, str]:
    """The variables that carry the settings to our models inside Triton.

    Triton takes a CUDA context on every GPU that it sees. So it is shown only the chosen GPU, which
    is then cuda:0, or none at all.
    """
    visible_gpu = ""
    if settings.on_gpu:
        visible_gpu = _visible_name(settings.device)
        settings = replace(settings, device="cuda:0")

    environment = settings.environment()
    environment[_VISIBLE_GPUS] = visible_gpu
    environment["OPENBLAS_NUM_THREADS"] = "1"
    environment[STAGE_KEY] = secrets.token_hex()
    environment[ALLOWED_ORIGINS] = json.dumps(list(allowed_origins))
    return environment


def _visible_name(device: str) -> str:
    """What CUDA_VISIBLE_DEVICES must say to show only the device cuda:N."""
    index = device.removeprefix("cuda:")
    if _VISIBLE_GPUS not in os.environ:
        return index

    # N counts along the user's own list, which holds indices or UUIDs.
    names = os.environ[_VISIBLE_GPUS].split(",")
    return names[int(index)].strip()
