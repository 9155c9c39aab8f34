"""A DSM generation feeds its codebooks back, and makes frames of them, on Kyutai's schedule."""

from dataclasses import replace

import numpy as np

from helpers.text import as_written
from tritone_backend.families.registry import load_driver
from tritone_backend.options import Options
from tritone_backend.voices.catalog import Voices

START = 1024
NOTHING = -1


def generation_of(bundle, text):
    driver = load_driver(Voices(bundle))
    generation = driver.begin(Options("default"), np.random.default_rng(0), None)

    buffer, words = as_written()
    buffer.append(text)
    buffer.closed = True
    generation.read(words)
    return generation


def test_codebooks_with_an_acoustic_delay_are_fed_and_regrouped_as_kyutai_does(bundle):
    tts_config = bundle.config["tts_config"] | {"audio_delay": 0.33, "final_padding": 4}
    del tts_config["phoneme_codes"]
    changes = {"delays": [0, 0, 2, 2], "tts_config": tts_config}
    generation = generation_of(replace(bundle, config=bundle.config | changes), "the")

    # The word starts on step 0, and the text ends on step 5. Each code is the step that made it.
    fed = [generation.feed.pending.pop(0).audio.tolist()]  # Step 0 was forced, and has been taken.
    generation.feed.fed = 1
    while generation.call():
        position = generation.feed.pending.pop()
        fed.append(position.audio.tolist())

        codes = None
        if generation.call().stage == "frame":
            codes = np.full(3, generation.step)
        generation.advance(generation.step == 5, codes)

    assert fed[:9] == [
        [START, START, START],
        [NOTHING, START, START],
        [NOTHING, START, START],
        [NOTHING, NOTHING, NOTHING],
        [NOTHING, NOTHING, NOTHING],
        [4, NOTHING, NOTHING],
        [5, NOTHING, NOTHING],
        [6, 6, 6],
        [7, 7, 7],
    ]
    expected_frames = [[4 + frame, 6 + frame, 6 + frame] for frame in range(5 + 2)]
    assert np.array(generation.frames).tolist() == expected_frames
