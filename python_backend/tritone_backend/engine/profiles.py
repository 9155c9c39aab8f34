"""The policy of each `--profile`. docs/performance.md has the measurements behind them."""

from dataclasses import replace

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.settings import Settings
from tritone_backend.shapes import CHUNK_FRAMES, chunk_batches, prompt_batches
from tritone_backend.stages import passage_lengths

from .policy import ChunkShape, Policy

_QUICK_CALL_S = 0.05
_PASSAGE_RAMP_S = 0.5
_PASSAGE_FIRST_FRAMES = 3

_CPU_POLICIES = {
    "latency": Policy(max_chunk_frames=4, lead_frames=16, chunk_share=0.5, max_load=0.5),
    "balanced": Policy(max_chunk_frames=8, lead_frames=48, chunk_share=0.5),
    "throughput": Policy(
        max_chunk_frames=16,
        lead_frames=96,
        first_chunk_frames=8,
        chunk_share=0.5,
        max_load=0.95,
    ),
}

# With these, a flood of callers causes no underrun in the simulation, even on a GPU that is
# several times slower.
_GPU_POLICIES = {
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


def policy(settings: Settings, bundle: Bundle | None = None) -> Policy:
    """The policy for a server's profile, its device and its model."""
    if settings.on_gpu:
        chosen = gpu_policy(settings.profile, settings.slots)
    else:
        chosen = replace(
            _CPU_POLICIES[settings.profile],
            first_chunk_runs_alone=True,
            codec_workers=settings.codec_workers,
            codec_batch=settings.codec_cores // settings.codec_workers,
            quick_call_s=0 if settings.inline else _QUICK_CALL_S,
        )

        if bundle and passage_lengths(bundle):
            chosen = _for_whole_passages(chosen, settings)

    if settings.max_load:
        return replace(chosen, max_load=settings.max_load)
    return chosen


def _for_whole_passages(cpu_policy: Policy, settings: Settings) -> Policy:
    """Each call of such a model takes every core, and a listener's next passage takes a while."""
    return replace(
        cpu_policy,
        ramp_s=_PASSAGE_RAMP_S,
        first_chunk_frames=max(cpu_policy.first_chunk_frames, _PASSAGE_FIRST_FRAMES),
        waits_out_silence=True,
        shares_a_device=True,
        codec_workers=1,
        codec_batch=settings.codec_cores,
    )


def gpu_policy(profile: str, slots: int) -> Policy:
    """A GPU prefills many prompts, or decodes many streams or frames, in about the time of one."""
    chunk_shapes = []
    for frames in CHUNK_FRAMES:
        largest_batch = chunk_batches(slots, frames)[-1]
        chunk_shapes.append(ChunkShape(frames, largest_batch))

    return replace(
        _GPU_POLICIES[profile],
        waits_out_silence=True,
        shares_a_device=True,
        prompt_batch=prompt_batches(slots)[-1],
        chunk_shapes=tuple(chunk_shapes),
    )
