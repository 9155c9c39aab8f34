"""Drives two runtimes of one stage with the same calls."""

import numpy as np

from tritone_backend.bundles.manifest import STATE
from tritone_backend.runtimes import graph
from tritone_backend.stages import prefill_chunk
from tritone_backend.voices.store import Voices

HUB_IDS = {  # the models that the GPU tests take
    "qwen-1.7b": "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice",
    "qwen-0.6b": "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice",
    "kyutai-1.6b": "kyutai/tts-1.6b-en_fr",
    "kyutai-0.75b": "kyutai/tts-0.75b-en-public",
    "pocket": "kyutai/pocket-tts",
}


def random_inputs(bundle, stage, count, random, length=None):
    inputs, length = {}, length or bundle.frames_a_call
    tokens, card = bundle.config.get("text_card", 600), bundle.config.get("card", 2048)
    ranges = {"last_codes": (0, card), "codes": (0, card), "ids": (-4, tokens)}
    ranges |= {"conditions": (0, 1), "count": (length, length + 1), "may_end": (0, 2)}
    for name, (shape, whole) in graph.inputs(bundle.graph(stage), length).items():
        if name.startswith(STATE):
            continue
        if whole:
            inputs[name] = random.integers(*ranges.get(name, (0, tokens)), size=(count, *shape))
        else:
            inputs[name] = (random.standard_normal if name == "hidden" else random.random)(
                (count, *shape), np.float32
            )
    return inputs | ({"penalty": 1 + inputs["penalty"] / 10} if "penalty" in inputs else {})


def busy_calls(bundle, stage, slots, count):
    """Streams of both voices start, stall and give up their slots at random, in batches of every size.

    The last slot is in every call, so its window wraps in the end.
    """
    random, read = np.random.default_rng(0), {}  # how many positions each row has
    for _ in range(count):
        size = min(random.choice([0, 1, 5, slots]), slots - 1)
        rows = np.array([*sorted(random.choice(slots - 1, size, replace=False)), slots - 1])
        fresh = [row not in read or (row < slots - 1 and random.random() < 0.02) for row in rows]
        for row, is_fresh in zip(rows, fresh, strict=True):
            read[row] = 1 if is_fresh else read[row] + 1
        arrays = random_inputs(bundle, stage, len(rows), random)
        if stage != "depth":
            arrays |= {"rows": rows, "fresh": np.array(fresh, np.int64)}
        if bundle.family != "dsm":
            arrays["voices"] = np.array([[row % 2, -1] for row in rows])
        yield arrays
        if "count" not in arrays or random.random() > 0.3:
            continue
        longest = prefill_chunk(bundle)
        heard = max(
            len(Voices(bundle).tensors(key).get("codes", ())) for key in (0, 1)
        )  # a clip takes positions too
        with_room = [
            row for row in rows if heard + read[row] + longest <= bundle.config["context"]
        ][:3]
        if with_room:  # prompts of different lengths, beside idle rows
            counts = random.integers(1, longest + 1, (len(with_room), 1))
            piece = random_inputs(bundle, stage, len(with_room), random, int(counts.max()))
            yield piece | {
                "rows": np.array(with_room),
                "fresh": np.zeros(len(with_room), np.int64),
                "count": counts,
            }
            for row, positions in zip(with_room, counts[:, 0], strict=True):
                read[row] += positions


def outputs(stage, calls):
    """For each output, a row for each stream of each call."""
    results = [stage("step", arrays) for arrays in calls]
    names = {"temporal": ["hidden", "text"], "depth": ["codes"], "codec": ["audio"]}[stage.name]
    return {
        name: np.concatenate([result[name] for result in results])
        for name in names
        if name in results[0]
    }
