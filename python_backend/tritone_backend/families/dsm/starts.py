"""The state that the temporal stage of Kyutai's models starts from, for a voice."""

import numpy as np
from numpy.typing import NDArray

from tritone_backend.families.feed import PrefillChunk
from tritone_backend.stages import Arrays
from tritone_backend.voices.starts import PrefillCall, StartState

from .config import EMBEDDING, DsmConfig
from .timeline import Codes, Timeline, step_inputs
from .word_machine import NOTHING

# The 1.6B was trained with room for this many speakers. The room that is not used is masked.
_MAX_SPEAKERS = 5


def attending_to(embeddings: list[NDArray[np.float32]]) -> StartState:
    """The state of the 1.6B, which attends to its speakers' embeddings."""
    filled = np.concatenate(embeddings)
    length = _MAX_SPEAKERS * len(filled) // len(embeddings)

    padded = np.pad(filled, ((0, length - len(filled)), (0, 0)))
    is_filled = np.arange(length) < len(filled)
    inputs: Arrays = {
        EMBEDDING: padded[None],
        "speaker_mask": is_filled[None].astype(np.int64),
    }
    return StartState(prefill=[PrefillCall("prefill", inputs)])


def having_heard(clip: Codes, config: DsmConfig, frame_s: float) -> StartState:
    """The state of the 0.75B, which carries on from a clip of the voice."""
    timeline = Timeline(config, frame_s, clip)
    # The graph needs these inputs to choose a word, but its choice is not used.
    word_inputs: Arrays = {
        "text_choices": np.zeros((1, 2), np.int64),
        "text_temperature": np.zeros((1, 1), np.float32),
        "text_uniform": np.zeros((1, 1), np.float32),
    }

    calls = []
    for step in range(timeline.start):
        position = timeline.position(step, NOTHING, None)
        chunk = PrefillChunk([position], is_last=True)
        calls.append(PrefillCall("step", word_inputs | step_inputs(config, [chunk])))
    return StartState(prefill=calls)
