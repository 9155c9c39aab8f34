"""The smallest useful model family, as a worked example of how to add one.

The toy model hums its text. Each letter becomes a frame that holds a tone, and a silent frame
follows each word. It has no depth stage, because its temporal stage makes the whole frame.

This file has the three classes that the server needs. `toy_checkpoint.py` has the network and the
loader that make its bundle, and tests/python_backend/families/test_plug_in.py has it speak.
"""

from collections import deque
from string import ascii_lowercase

import numpy as np

from tritone_backend.families.family import Family
from tritone_backend.families.protocols import WordStart
from tritone_backend.stages import Call
from tritone_backend.voices.catalog import NO_VOICE
from tritone_backend.voices.starts import StartState

SILENCE = 0

# "frame" is the temporal stage followed by the depth stage, if the model has one.
STEP = Call("frame", "step")


class ToyFamily(Family):
    """What the server must know of the toy model. `Family` lists what else can be defined."""

    stages = ("temporal", "codec")
    why_no_cloning = "it only hums"

    @property
    def languages(self):
        return ("en",)

    def driver(self, voices):
        return ToyDriver(voices, self.only_language)

    def start_state(self, stage, voices, keys):
        """Puts the voice's pitch in the state that the temporal graph calls `state.pitch`."""
        if stage != "temporal":
            return StartState()
        voice = voices.tensors(keys[0])
        return StartState({"pitch": voice["pitch"]})


class ToyDriver:
    """The toy model's `Driver`: it begins generations, and turns them into batches."""

    def __init__(self, voices, language):
        self.language = language
        self._voices = voices

    def check(self, options):
        options.refuse("second_voice", "guidance", "instruction", "whole_text")

    def begin(self, options, random, before):
        return ToyGeneration(self._voices.key(options.voice))

    def inputs(self, call, generations, slots):
        return {
            # These three tell the runtime which rows of state to use, and how new rows start.
            "rows": np.array(slots),
            "fresh": np.array([generation.step == 0 for generation in generations], np.int64),
            "voices": np.array([generation.voices for generation in generations]),
            # This is the graph's own input.
            "letter": np.array([[generation.letters[0]] for generation in generations]),
        }

    def advance(self, generations, outputs):
        for generation, codes in zip(generations, outputs["codes"], strict=True):
            generation.advance(codes)


class ToyGeneration:
    """The toy model's `Generation`: it hums one segment, a letter on each step."""

    continues = False
    overran = False
    speaks_one_passage = False
    silent_frames = 0
    muted_frames = 0
    joins = ()

    def __init__(self, voice_key):
        self.frames = []
        self.starts = deque()
        self.voices = [voice_key, NO_VOICE]
        self.done = False

        self.step = 0
        self.letters = deque()  # These ids are still to be hummed.

    def read(self, words):
        if self.letters:
            return False

        word = words.pop()
        if word is None:
            # Either the segment has ended, or its next word has not come yet.
            self.done = words.exhausted
            return False

        # A long spoken form goes on in further words, which have no written text.
        if word.text:
            self.starts.append(WordStart(self.step, word))
        self.letters.extend(letter_ids(word.said))
        self.letters.append(SILENCE)
        return False

    def call(self):
        return STEP if self.letters else None

    def advance(self, codes):
        self.letters.popleft()
        self.frames.append(codes)
        self.step += 1


def letter_ids(text):
    letters = [letter for letter in text.lower() if letter in ascii_lowercase]
    return [ascii_lowercase.index(letter) + 1 for letter in letters]
