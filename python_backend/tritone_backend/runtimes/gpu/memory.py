"""Estimates how many streams fit in a GPU's memory, from the shapes in a bundle's graphs."""

import math

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.pooled import KEPT_ROWS
from tritone_backend.settings import MAX_SLOTS

from .precision import FIRST_WITH_BFLOAT16, stage_precision

# These three are estimates. A stage's launches share their scratch memory, so only the largest
# launch counts.
_BYTES_PER_STAGE = 1.0e9  # a CUDA context, kernels, and scratch for the first batch sizes
_CODEC_SCRATCH_BYTES = 1.5e9  # for the most frames that one launch decodes
_SCRATCH_BYTES_PER_SLOT = 16e6

# The codec rewrites its state whole. So it holds the pool, the state joined to the new frames,
# the part of that which is kept, and the next state.
_CODEC_STATE_COPIES = 4
_ROWS_FOR_A_SWAP = 2


def slots_within(
    bundle: Bundle, budget_bytes: float, capability: tuple[int, int] = FIRST_WITH_BFLOAT16
) -> int:
    """How many streams fit in this much GPU memory. Raises ValueError if not even one does."""
    fixed_bytes = _CODEC_SCRATCH_BYTES
    bytes_per_slot = _SCRATCH_BYTES_PER_SLOT

    for stage in bundle.speaking_stages:
        value_bytes = 4 if stage_precision(bundle, stage, capability) == "float32" else 2
        weights_bytes = value_bytes * _values_in_weights(bundle, stage)
        row_bytes = value_bytes * _values_in_a_row_of_state(bundle, stage)

        spare_rows = KEPT_ROWS.get(stage, 0) + _ROWS_FOR_A_SWAP
        fixed_bytes += _BYTES_PER_STAGE + weights_bytes + spare_rows * row_bytes
        state_copies = _CODEC_STATE_COPIES if stage == "codec" else 1
        bytes_per_slot += state_copies * row_bytes

    least_bytes = fixed_bytes + bytes_per_slot
    if budget_bytes < least_bytes:
        least_gb = math.ceil(least_bytes / 1e8) / 10
        raise ValueError(f"this model needs {least_gb} GB of GPU memory for one stream")

    slots = int((budget_bytes - fixed_bytes) // bytes_per_slot)
    return min(slots, MAX_SLOTS)


def _values_in_weights(bundle: Bundle, stage: str) -> int:
    """Each operation's engine holds its own copy of the weights that it uses."""
    total = 0
    for operation in bundle.stages[stage]:
        weights = graph.weights(bundle.graph(stage, operation))
        total += sum(weight.size for weight in weights.values())
    return total


def _values_in_a_row_of_state(bundle: Bundle, stage: str) -> int:
    specs = graph.state_inputs(bundle.graph(stage))
    return sum(math.prod(spec.shape) for spec in specs.values())
