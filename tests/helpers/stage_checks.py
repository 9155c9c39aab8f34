"""Drives two runtimes of one stage with the same calls."""

import numpy as np

from tritone_backend.runtimes import graph
from tritone_backend.runtimes.random_inputs import random_inputs
from tritone_backend.shapes import Shape
from tritone_backend.stages import passage_lengths, prefill_chunk
from tritone_backend.voices.catalog import Voices

# The published models that the GPU tests take, by the names of their stand-ins.
HUB_IDS = {
    "qwen-1.7b": "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice",
    "qwen-0.6b": "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice",
    "kyutai-1.6b": "kyutai/tts-1.6b-en_fr",
    "kyutai-0.75b": "kyutai/tts-0.75b-en-public",
    "pocket": "kyutai/pocket-tts",
}

_COMPARED_OUTPUTS = {"temporal": ["hidden", "text"], "depth": ["codes"], "codec": ["audio"]}
_RESTART_CHANCE = 0.02  # of each stream, in each call
_PROMPT_CHANCE = 0.3  # after each step
_MAX_PROMPT_ROWS = 3


def step_inputs(bundle, stage, rows, random, length=None):
    """Random inputs for a step, whose ids come from the whole of the model's vocabularies."""
    length = length or bundle.frames_a_call
    specs = graph.call_inputs(bundle.graph(stage), length)
    text_tokens = bundle.config.get("text_card", 600)
    audio_codes = bundle.config.get("card", 2048)

    id_ranges = {name: range(text_tokens) for name, spec in specs.items() if spec.is_integer}
    special_ranges = {
        "last_codes": range(audio_codes),
        "codes": range(audio_codes),
        "ids": range(-4, text_tokens),  # a negative id stands for an input that is not text
        "conditions": range(1),
        "count": range(length, length + 1),
        "may_end": range(2),
    }
    for name in id_ranges.keys() & special_ranges.keys():
        id_ranges[name] = special_ranges[name]

    shape = Shape(rows, length)
    scale = bundle.config.get("trial_scale", 1)
    return random_inputs(specs, shape, random, id_ranges=id_ranges, least_setting=0, scale=scale)


def busy_calls(bundle, stage, slots, steps):
    """Calls in which streams of both voices start, stall and restart, in batches of every size.

    The last slot is in every step and never restarts, so its window wraps in the end. If the stage
    takes prompts, some steps are followed by one.
    """
    random = np.random.default_rng(0)
    if stage == "temporal" and passage_lengths(bundle):
        return [_uneven_passages(bundle, slots, random) for _ in range(min(steps, 3))]

    positions = {}  # how many each row has read
    calls = []
    for _ in range(steps):
        step = _busy_step(bundle, stage, slots, positions, random)
        calls.append(step)

        if "count" in step and random.random() <= _PROMPT_CHANCE:
            rows = _rows_with_room_for_a_prompt(bundle, step["rows"], positions)
            if rows:
                calls.append(_uneven_prompts(bundle, stage, rows, positions, random))
    return calls


def outputs(stage, calls):
    """Runs the calls. Each output that is compared has a row for each stream of each call."""
    results = [stage("step", arrays) for arrays in calls]
    joined = {}
    for name in _COMPARED_OUTPUTS[stage.name]:
        if name in results[0]:
            joined[name] = np.concatenate([result[name] for result in results])
    return joined


def _busy_step(bundle, stage, slots, positions, random):
    last_slot = slots - 1
    other_count = min(random.choice([0, 1, 5, slots]), last_slot)
    others = random.choice(last_slot, other_count, replace=False)
    rows = np.array([*sorted(others), last_slot])

    fresh = []
    for row in rows:
        is_new = row not in positions
        starts = is_new or (row != last_slot and random.random() < _RESTART_CHANCE)
        fresh.append(starts)
        positions[row] = 1 if starts else positions[row] + 1

    arrays = step_inputs(bundle, stage, len(rows), random)
    if stage != "depth":  # which has no state
        arrays["rows"] = rows
        arrays["fresh"] = np.array(fresh, np.int64)
    if bundle.family != "dsm":  # which has one voice
        arrays["voices"] = np.array([[row % 2, -1] for row in rows])
    return arrays


def _rows_with_room_for_a_prompt(bundle, rows, positions):
    # A voice's clip takes positions too.
    voices = Voices(bundle)
    clip_positions = max(len(voices.tensors(key).get("codes", ())) for key in (0, 1))
    most_read = bundle.config["context"] - clip_positions - prefill_chunk(bundle)
    with_room = [row for row in rows if positions[row] <= most_read]
    return with_room[:_MAX_PROMPT_ROWS]


def _uneven_prompts(bundle, stage, rows, positions, random):
    """One call with a prompt of another length for each of these rows. The other rows are idle."""
    counts = random.integers(1, prefill_chunk(bundle) + 1, (len(rows), 1))
    for row, count in zip(rows, counts[:, 0], strict=True):
        positions[row] += count

    arrays = step_inputs(bundle, stage, len(rows), random, length=int(counts.max()))
    arrays["rows"] = np.array(rows)
    arrays["fresh"] = np.zeros(len(rows), np.int64)
    arrays["count"] = counts
    return arrays


def _uneven_passages(bundle, slots, random):
    """One call of the shortest prepared length, in which most rows end in padding."""
    length = passage_lengths(bundle)["step"][0]
    arrays = step_inputs(bundle, "temporal", slots, random, length)
    arrays["count"][1:] = random.integers(length // 2, length, (slots - 1, 1))
    return arrays
