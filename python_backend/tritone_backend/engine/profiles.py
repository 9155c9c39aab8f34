"""What `--profile` trades: first audio against streams. docs/performance.md has the measurements behind each."""

from dataclasses import replace

from tritone_backend.settings import Settings
from tritone_backend.shapes import CHUNK_FRAMES, chunk_batches, prompt_batches

from .scheduler import Policy

_CPU = {
    "latency": Policy(max_chunk_frames=4, lead_frames=16, chunk_share=0.5, max_load=0.5),
    "balanced": Policy(max_chunk_frames=8, lead_frames=48, chunk_share=0.5),
    "throughput": Policy(
        max_chunk_frames=16, lead_frames=96, first_chunk_frames=8, chunk_share=0.5, max_load=0.95
    ),
}
# Chosen in the simulation, so that a flood causes no underrun, also on a GPU that is several times slower.
_GPU = {
    "latency": Policy(ramp_s=0.03, ramp_steps=3, lead_frames=16),
    "balanced": Policy(ramp_s=0.04, ramp_steps=3, lead_frames=48),
    "throughput": Policy(
        ramp_s=0.04,
        ramp_steps=3,
        lead_frames=96,
        first_chunk_frames=4,
        chunk_share=0.5,
        max_load=0.9,
    ),
}


def policy(settings: Settings) -> Policy:
    on_cpu = replace(_CPU[settings.profile], codec_workers=settings.codec_workers)
    chosen = gpu_policy(settings.profile, settings.slots) if settings.on_gpu else on_cpu
    return replace(chosen, max_load=settings.max_load or chosen.max_load)


def gpu_policy(profile: str, slots: int) -> Policy:
    """A GPU reads many prompts, and decodes many streams or frames, in about the time of one."""
    return replace(
        _GPU[profile],
        waits_out_silence=True,
        shares_a_device=True,
        prompt_batch=prompt_batches(slots)[-1],
        chunk_shapes=tuple((frames, chunk_batches(slots, frames)[-1]) for frames in CHUNK_FRAMES),
    )
