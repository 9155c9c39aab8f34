"""The smallest useful model family, as a worked example of how to add one.

The toy model hums its text. Each letter becomes a frame that holds a tone, and a silent frame
follows each word. It has no depth stage, because its temporal stage makes the whole frame.

    register("toy", ToyFamily)
    with LocalEngine(write_bundle(folder)) as engine:
        speech = engine.speak("Hello there", voice="high")

A family has three classes, which come first here. The rest of this file writes a bundle by hand.
For a real model, `tritone_build` makes the bundle from a network and a checkpoint loader.
"""

import hashlib
from collections import deque
from string import ascii_lowercase

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

from tritone_backend.bundles.manifest import VOICE_FILE, Bundle
from tritone_backend.families.family import Family
from tritone_backend.families.protocols import WordStart
from tritone_backend.stages import Call
from tritone_backend.voices.catalog import NO_VOICE
from tritone_backend.voices.starts import StartState

SAMPLE_RATE = 8000
FRAME_SAMPLES = 640
HZ_PER_CODE = 50  # The letter "a" has the id 1, and a frame's code is that id times the pitch.
PITCHES = {"low": 1, "high": 2}  # These are the voices. The first is the default.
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


def write_bundle(folder):
    """Writes the toy model's graphs, voices and manifest into an empty folder, and returns it."""
    save_graph(temporal_graph(), folder / "temporal.step.onnx")
    save_graph(codec_graph(), folder / "codec.step.onnx")
    for index, pitch in enumerate(PITCHES.values()):
        save_file({"pitch": np.array([pitch])}, folder / VOICE_FILE.format(index))

    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.iterdir()}
    bundle = Bundle(
        folder,
        family="toy",
        sample_rate=SAMPLE_RATE,
        frame_samples=FRAME_SAMPLES,
        lookahead_frames=0,
        voices=list(PITCHES),
        stages={"temporal": {"step": "temporal.step.onnx"}, "codec": {"step": "codec.step.onnx"}},
        config={},
        files=hashes,
    )
    bundle.write_manifest()
    return folder


def temporal_graph():
    """Makes a frame's one code from a letter and the voice's pitch.

    An input `state.X` is a stream's own state, and the output `next.X` is its new value. A stage
    that starts from a voice must have the state `position`, which counts its steps.
    """

    def column(name):
        return helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", 1])

    return helper.make_graph(
        nodes=[
            helper.make_node("Mul", ["letter", "state.pitch"], ["codes"]),
            helper.make_node("Identity", ["state.pitch"], ["next.pitch"]),
            helper.make_node("Add", ["state.position", "one"], ["next.position"]),
        ],
        name="temporal",
        inputs=[column("letter"), column("state.pitch"), column("state.position")],
        outputs=[column("codes"), column("next.pitch"), column("next.position")],
        initializer=[numpy_helper.from_array(np.array([1]), "one")],
    )


def codec_graph():
    """Turns each frame's code into a sine wave. It needs no state."""
    times_s = np.arange(FRAME_SAMPLES) / SAMPLE_RATE
    phases_of_code_1 = 2 * np.pi * HZ_PER_CODE * times_s

    return helper.make_graph(
        nodes=[
            helper.make_node("Cast", ["codes"], ["multiples"], to=TensorProto.FLOAT),
            helper.make_node("Mul", ["multiples", "phases_of_code_1"], ["phases"]),
            helper.make_node("Sin", ["phases"], ["tones"]),
            helper.make_node("Flatten", ["tones"], ["audio"]),
        ],
        name="codec",
        inputs=[helper.make_tensor_value_info("codes", TensorProto.INT64, ["rows", "frames", 1])],
        outputs=[helper.make_tensor_value_info("audio", TensorProto.FLOAT, ["rows", "samples"])],
        initializer=[
            numpy_helper.from_array(phases_of_code_1.astype(np.float32), "phases_of_code_1")
        ],
    )


def save_graph(graph, path):
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(model, path)
