"""Drives two runtimes of one stage with the same calls."""

import numpy as np

from tritone_backend.bundle import STATE
from tritone_backend.runtimes import graph


def random_inputs(bundle, stage, count, random):
    config = bundle.config
    limits = {"last_text": config["text_card"], "last_codes": config["card"], "codes": config["card"], "conditions": 1}
    inputs = {}
    for name, (shape, whole) in graph.inputs(bundle.graph(stage), bundle.frames_a_call).items():
        if name.startswith(STATE):
            continue
        if whole:
            inputs[name] = random.integers(limits.get(name, config["text_card"]), size=(count, *shape))
        else:
            inputs[name] = (random.standard_normal if name == "hidden" else random.random)((count, *shape), np.float32)
    return inputs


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
        if bundle.family == "kyutai":
            arrays["voices"] = np.array([[row % 2, -1] for row in rows])
        yield arrays


def outputs(stage, calls):
    """For each output, a row for each stream of each call."""
    results = [stage("step", arrays) for arrays in calls]
    names = {"temporal": ["hidden", "text"], "depth": ["codes"], "codec": ["audio"]}[stage.name]
    return {name: np.concatenate([result[name] for result in results]) for name in names}
