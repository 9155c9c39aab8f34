"""What `--profile` trades: first audio against streams. docs/performance.md has the measurements behind each."""

import os
from dataclasses import replace

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.settings import Settings
from tritone_backend.shapes import CHUNK_FRAMES, chunk_batches, prompt_batches

from .scheduler import Policy

_MAX_LANES = 8
_CPU = {
    "latency": Policy(max_chunk_frames=4, lead_frames=16, chunk_share=0.5, max_load=0.5),
    "balanced": Policy(max_chunk_frames=8, lead_frames=48, chunk_share=0.5),
    "throughput": Policy(max_chunk_frames=16, lead_frames=96, first_chunk_frames=8, chunk_share=0.5, max_load=0.95),
}
# Chosen in the simulation, so that a flood causes no underrun, also on a GPU that is several times slower.
_GPU = {
    "latency": Policy(ramp_s=0.03, ramp_steps=3, lead_frames=16),
    "balanced": Policy(ramp_s=0.04, ramp_steps=3, lead_frames=48),
    "throughput": Policy(
        ramp_s=0.04, ramp_steps=3, lead_frames=96, first_chunk_frames=4, chunk_share=0.5, max_load=0.9
    ),
}

Int8 = tuple[str, str] | None
"""A kind of product in `runtimes/int8.py`, and a part of the names of the weights that take it. None is float32."""

_INT8: dict[str, dict[str, Int8]] = {
    "dsm": {"codec": ("call", "")},
    "pocket": {"temporal": ("rows", ""), "depth": ("blocks", ""), "codec": ("rows", "transformer")},
    "qwen": {"temporal": ("blocks", ""), "depth": ("blocks", "")},
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def policy(settings: Settings) -> Policy:
    on_cpu = replace(_CPU[settings.profile], codec_lanes=codec_lanes(settings))
    chosen = gpu_policy(settings.profile, settings.slots) if settings.on_gpu else on_cpu
    return replace(chosen, max_load=settings.max_load or chosen.max_load)


def codec_lanes(settings: Settings) -> int:
    """Beside the engine, each core decodes a stream of its own. A Triton model takes one call at a time."""
    return min(cores(), settings.slots, _MAX_LANES) if settings.inline and settings.runtime in ("onnx", "") else 1


def int8_kind(settings: Settings, bundle: Bundle, stage: str) -> Int8:
    exact = settings.float32 or (bundle.family == "dsm" and settings.profile != "throughput")
    return None if exact else _INT8.get(bundle.family, {}).get(stage)


def gpu_policy(profile: str, slots: int) -> Policy:
    """A GPU reads many prompts, and decodes many streams or frames, in about the time of one."""
    return replace(
        _GPU[profile],
        waits_out_silence=True,
        shares_a_device=True,
        prompt_batch=prompt_batches(slots)[-1],
        chunk_shapes=tuple((frames, chunk_batches(slots, frames)[-1]) for frames in CHUNK_FRAMES),
    )
