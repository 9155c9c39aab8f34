"""Records what a bundle speaks, in the same way for a release and for today's code."""

import numpy as np

from helpers.rig import Rig

# One sample in this many is kept. It divides no frame, so every place in a frame is seen.
STRIDE = 11
END_SAMPLES = 4000
# The outputs of a step that decide what a model is fed next, and when it stops.
DECISIONS = ("codes", "ending")


def record(bundle, stages, utterance, teacher=None):
    """Returns the frames sent to the codec, its raw output, and each step's decisions.

    With an earlier recording as `teacher`, the engine is handed that one's decisions in place of
    the model's own.
    """
    steps = []
    chunks = []

    def on_frame(_, outputs):
        own = {name: outputs[name].copy() for name in DECISIONS if name in outputs}
        step = len(steps)
        steps.append(own)
        if teacher is None:
            return outputs
        return outputs | {name: teacher[name][step : step + 1] for name in own}

    def on_codec(_, outputs):
        chunks.append(outputs["audio"][0].copy())
        return outputs

    rig = Rig(bundle, slots=1, stages=stages, faults={"frame": on_frame, "codec": on_codec})
    caller = rig.say(utterance["text"], **utterance["options"])
    assert caller.ending == "complete", caller.ending

    recording = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    recording["frames"] = np.array(caller.frames)
    recording["wave"] = np.concatenate(chunks)[::STRIDE]
    recording["end"] = caller.speech.audio[-END_SAMPLES:]
    return recording


def record_greedy(bundle, stages, utterance, teacher):
    """What the model finds likeliest at each of the teacher's steps.

    Rounding seldom changes that, unlike a random draw.
    """
    greedy = {"text": utterance["text"], "options": utterance["options"] | {"temperature": 0}}
    return record(bundle, stages, greedy, teacher)
