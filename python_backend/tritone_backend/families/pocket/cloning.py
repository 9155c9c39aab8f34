"""Clones a voice for Pocket TTS: the model hears the clip, and its KV cache is the voice."""

import numpy as np

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.stages import Arrays
from tritone_backend.voices.clips import Wave
from tritone_backend.voices.encoder import encode, load_for_cloning, run_in_order

from .config import VOICE_FRAME, VOICE_START

_WINDOWS_PER_S = 50
# A window is quiet if its power is 35 dB below that of the loudest.
_QUIET_POWER = 10**-3.5
_PAUSE_WINDOWS = 4


def clone_voice(bundle: Bundle, samples: Wave, prefill_chunk: int) -> Arrays:
    """The keys and values of each layer, as [layers, heads, positions, lanes]."""
    frames = encode(bundle, _ending_in_a_pause(samples, bundle.sample_rate))
    # The first position marks the start of the voice, and has no latent.
    latents = np.pad(frames, ((1, 0), (0, 0)))
    ids = np.array([VOICE_START] + [VOICE_FRAME] * len(frames))

    calls = []
    for start in range(0, len(ids), prefill_chunk):
        chunk = slice(start, start + prefill_chunk)
        count = np.array([[len(ids[chunk])]])
        calls.append({"ids": ids[None, chunk], "latents": latents[None, chunk], "count": count})

    temporal = load_for_cloning(bundle, "temporal")
    run_in_order(temporal, calls)

    layers = range(len(temporal.pool) // 2)
    keys = [temporal.pool[f"key{layer}"][0, :, : len(ids)] for layer in layers]
    values = [temporal.pool[f"value{layer}"][0, :, : len(ids)] for layer in layers]
    return {"keys": np.stack(keys), "values": np.stack(values)}


def _ending_in_a_pause(samples: Wave, sample_rate: int) -> Wave:
    """The clip up to its last sound, which is faded out and followed by a short silence."""
    window = sample_rate // _WINDOWS_PER_S
    window_count = len(samples) // window
    windows = samples[: window_count * window].reshape(-1, window)

    power = np.square(windows).mean(axis=1)
    loud_windows = np.flatnonzero(power > power.max() * _QUIET_POWER)
    end = (loud_windows[-1] + 1) * window

    spoken = samples[:end].copy()
    spoken[-window:] *= np.linspace(1, 0, window, dtype=np.float32)
    return np.pad(spoken, (0, _PAUSE_WINDOWS * window))
