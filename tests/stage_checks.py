"""Drives two runtimes of one stage with the same calls."""

import numpy as np

from kyutai import LARGE, SMALL
from tritone_backend.bundle import STATE
from tritone_backend.families.prompted import PIECE
from tritone_backend.runtimes import graph

POCKET, QWEN = "kyutai/pocket-tts", "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
FULL_SIZE = LARGE, SMALL, POCKET, QWEN  # the models that the GPU tests take


def hub_id(name):
    return f"kyutai/{name}" if name in (LARGE, SMALL) else name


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
            inputs[name] = (random.standard_normal if name == "hidden" else random.random)((count, *shape), np.float32)
    return inputs | ({"penalty": 1 + inputs["penalty"] / 10} if "penalty" in inputs else {})


def busy_calls(bundle, stage, slots, count):
    """Streams of both voices start, stall and give up their slots at random, in batches of every size.

    The last slot is in every call, so its window wraps in the end.
    """
    random, started = np.random.default_rng(0), set()
    for _ in range(count):
        size = min(random.choice([0, 1, 5, slots]), slots - 1)
        rows = np.array([*sorted(random.choice(slots - 1, size, replace=False)), slots - 1])
        fresh = [row not in started or (row < slots - 1 and random.random() < 0.02) for row in rows]
        started.update(rows)
        arrays = random_inputs(bundle, stage, len(rows), random)
        if stage != "depth":
            arrays |= {"rows": rows, "fresh": np.array(fresh, np.int64)}
        if bundle.family != "dsm":
            arrays["voices"] = np.array([[row % 2, -1] for row in rows])
        yield arrays
        if "count" in arrays and random.random() < 0.2:  # a prompt's piece, for one of them
            piece = random_inputs(bundle, stage, 1, random, int(random.integers(2, PIECE + 1)))
            yield piece | {"rows": rows[:1], "fresh": np.zeros(1, np.int64)}


def outputs(stage, calls):
    """For each output, a row for each stream of each call."""
    results = [stage("step", arrays) for arrays in calls]
    names = {"temporal": ["hidden", "text"], "depth": ["codes"], "codec": ["audio"]}[stage.name]
    return {name: np.concatenate([result[name] for result in results]) for name in names if name in results[0]}
