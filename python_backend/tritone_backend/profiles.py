"""What `--profile` trades: first audio against streams. docs/performance.md has the measurements behind each."""

import os
from dataclasses import replace

from .scheduler import Policy
from .settings import Settings

_MAX_LANES = 8
_CPU = {
    "latency": Policy(max_chunk_frames=4, lead_frames=16, max_load=0.5),
    "balanced": Policy(max_chunk_frames=16, lead_frames=48),
    "throughput": Policy(max_chunk_frames=32, lead_frames=96, first_chunk_frames=4),
}
_GPU = {
    "latency": Policy(max_chunk_frames=4, lead_frames=48),
    "balanced": Policy(max_chunk_frames=8, lead_frames=48),
    "throughput": Policy(max_chunk_frames=16, lead_frames=96, first_chunk_frames=4),
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def policy(settings: Settings) -> Policy:
    """On a CPU each core decodes a stream of its own, which wastes nothing on keeping threads in step."""
    if settings.on_gpu:
        return gpu_policy(settings.profile, settings.slots)
    lanes = 1 if settings.runtime == "torch" else min(cores(), settings.slots, _MAX_LANES)
    return replace(_CPU[settings.profile], codec_lanes=lanes)


def gpu_policy(profile: str, slots: int) -> Policy:
    """A GPU decodes many streams in the time of one."""
    return replace(_GPU[profile], codec_batch=slots)
