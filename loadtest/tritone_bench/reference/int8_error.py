"""The error that int8 adds to a model, under teacher forcing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.options import Options
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Arrays, Stage, Stages

Frames = NDArray[Any]
"""A row for each frame: its codes, or its latent."""


def int8_error(bundle: Bundle, text: str) -> dict[str, float]:
    """Float32 speaks the text, and int8 is given the same inputs at each step.

    Returns figures by their labels. Those in dB are of signal to error.
    """
    float32 = load_stages(bundle, Settings(slots=1, float32=True))
    int8 = load_stages(bundle, Settings(slots=1, float32=False))
    float32_frames, int8_frames = _frames_of_both(bundle, text, float32, int8)

    frames_are_codes = float32_frames.dtype.kind == "i"
    if frames_are_codes:
        percent = _percent_the_same(float32_frames, int8_frames)
        return {"likeliest codes that stay the same (%)": percent}

    float32_audio = _decode(float32.codec, float32_frames)
    int8_audio = _decode(int8.codec, int8_frames)
    return {
        "latents (dB)": _decibels(float32_frames, int8_frames),
        "waveform (dB)": _decibels(float32_audio, int8_audio),
    }


def _frames_of_both(
    bundle: Bundle, text: str, teacher: Stages, student: Stages
) -> tuple[Frames, Frames]:
    teacher_frames = []
    student_frames = []

    def forced(teacher_stage: Stage, student_stage: Stage) -> Stage:
        def call(operation: str, arrays: Arrays) -> Arrays:
            teacher_outputs = teacher_stage(operation, arrays)
            student_outputs = student_stage(operation, arrays)
            if "codes" in teacher_outputs:
                teacher_frames.append(teacher_outputs["codes"][0])
                student_frames.append(student_outputs["codes"][0])
            return teacher_outputs

        return call

    stages = Stages(
        temporal=forced(teacher.temporal, student.temporal),
        frame=forced(teacher.frame, student.frame),
        codec=teacher.codec,
    )
    engine = Engine(bundle, stages, Settings(slots=1))

    # A model that draws codes takes the likeliest. Pocket TTS draws latents, as it usually does.
    temperature = None if bundle.family == "pocket" else 0
    stream = engine.open(Options(seed=0, temperature=temperature), lambda output: None)
    engine.write(stream, text, end=True)

    has_work = True
    while has_work:
        stepped = engine.step()
        decoded = engine.decode()
        has_work = stepped or decoded

    return np.array(teacher_frames), np.array(student_frames)


def _percent_the_same(expected: Frames, found: Frames) -> float:
    """A changed code changes those after it, so each frame counts only up to its first change."""
    same_so_far = np.cumprod(expected == found, axis=1)
    same_codes = same_so_far.sum()
    first_changes = (same_so_far[:, -1] == 0).sum()
    return 100 * same_codes / (same_codes + first_changes)


def _decode(codec: Stage, frames: Frames) -> NDArray[Any]:
    arrays = {"rows": np.zeros(1, np.int64), "fresh": np.ones(1, np.int64), "codes": frames[None]}
    return codec("step", arrays)["audio"]


def _decibels(expected: NDArray[Any], found: NDArray[Any]) -> float:
    signal = np.square(expected).sum()
    error = max(np.square(expected - found).sum(), 1e-20)
    return float(10 * np.log10(signal / error))
