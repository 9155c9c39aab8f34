"""Makes a voice from a clip. The checks are here, and the model's family makes the tensors.

Cloning runs on the CPU in float32, wherever the voice will be spoken.
"""

import io

import numpy as np

from tritone import InvalidError, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.registry import family_of
from tritone_backend.stages import Arrays

from .catalog import Voices
from .clips import Wave, read_clip


def add_voice(voices: Voices, name: str, clip: bytes, transcript: str | None = None) -> None:
    """Clones a voice from the content of an audio file, and stores it."""
    bundle = voices.bundle
    check_cloning(bundle)
    if "weights_sha256" not in bundle.config:
        raise InvalidError(
            "this bundle does not record its weights: to store voices, build it again"
        )
    voices.check_new(name)
    if len(clip) > wire.MAX_CLIP_BYTES:
        raise InvalidError(wire.CLIP_TOO_LARGE)

    samples = read_clip(io.BytesIO(clip), "the clip", bundle.sample_rate)
    tensors = clone(bundle, samples, transcript)
    voices.store.add(name, tensors, bundle.family)


def check_cloning(bundle: Bundle) -> None:
    """Raises InvalidError, with the reason, if the model cannot clone."""
    family = family_of(bundle)
    if not family.can_clone:
        raise InvalidError(f"this model cannot clone a voice: {family.why_no_cloning}")


def clone(bundle: Bundle, samples: Wave, transcript: str | None = None) -> Arrays:
    """The tensors of the voice that speaks in `samples`."""
    check_cloning(bundle)
    family = family_of(bundle)
    if transcript and not family.clones_with_transcript:
        raise InvalidError("this model clones from the sound alone, so it takes no transcript")

    tensors = family.clone(samples, transcript)
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
