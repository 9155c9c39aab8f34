"""Where a stage's row starts for a voice: from state that is given, or from calls that work it out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.stages import Arrays
from tritone_backend.voices.store import Voices

from .dsm.timeline import Timeline, step_inputs
from .dsm.word_machine import NOTHING
from .feed import Piece

EMBEDDING, PREFIX = (
    "speaker_wavs",
    "codes",
)  # tensors of a voice's file: [125, 512], and [frames, codebooks]
WORKED_OUT = (
    ("kyutai", "temporal"),
    ("kyutai", "codec"),
    ("qwen", "codec"),
)  # where a start can take calls
_SPEAKERS = 5


class Start(NamedTuple):
    state: Arrays  # each fills the low corner of its row, and the rest is zeros
    calls: list[tuple[str, Arrays]]  # then these run, for one row


def start(voices: Voices, stage: str, keys: Sequence[int]) -> Start:
    """`keys` are those of a take's two voices, or -1."""
    bundle = voices.bundle
    match bundle.family, stage:
        case "pocket", "temporal" if voice := voices.tensors(keys[0]):
            state = {
                f"{kind}{i}": layer
                for kind in ("key", "value")
                for i, layer in enumerate(voice[f"{kind}s"])
            }
            return Start(state | {"position": np.array([voice["keys"].shape[2]])}, [])
        case "kyutai", "temporal" if bundle.config["cross_attention"]:
            return Start(
                {}, [("prefill", _speakers([voices.tensors(key) for key in keys if key >= 0]))]
            )
        case "kyutai", "temporal":
            return Start({}, _hearing(bundle, voices.tensors(keys[0])))
        case "kyutai" | "qwen", "codec" if PREFIX in (voice := voices.tensors(keys[0])):
            frames = voice[PREFIX][:, : bundle.config.get("codebooks")]
            return Start({}, [("step", {"codes": frame[None, None]}) for frame in frames])
    return Start({}, [])


def _hearing(bundle: Bundle, voice: Arrays) -> list[tuple[str, Arrays]]:
    """Kyutai's 0.75B carries on from the voice's speech."""
    timeline, unread = Timeline(bundle, voice[PREFIX]), np.zeros((1, 1), np.float32)
    unused: Arrays = {
        "text_choices": np.zeros((1, 2), np.int64),
        "text_temperature": unread,
        "text_uniform": unread,
    }
    steps = (Piece([timeline.fed(step, NOTHING, None)], True) for step in range(timeline.start))
    return [("step", unused | step_inputs(bundle, [piece])) for piece in steps]


def _speakers(voices: list[Arrays]) -> Arrays:
    """Kyutai's 1.6B attends to its voices' embeddings."""
    filled = np.concatenate([voice[EMBEDDING] for voice in voices])
    positions = _SPEAKERS * len(filled) // len(voices)
    padded = np.pad(filled, ((0, positions - len(filled)), (0, 0)))
    return {
        EMBEDDING: padded[None],
        "speaker_mask": (np.arange(positions) < len(filled))[None].astype(np.int64),
    }
