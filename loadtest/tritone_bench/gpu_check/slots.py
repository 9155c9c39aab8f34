"""How many slots the check takes on a GPU."""

from typing import Any

import torch

from tritone_backend.shapes import batches
from tritone_build.networks.catalog import empty_state, network

# This is left free for the kept voices, the scratch memory and the CUDA graphs.
_SPARE_BYTES = 6e9
_FLOAT32_BYTES = 4

# The bytes of one number in each network. Depth is part of temporal's network, and has no state.
_NUMBER_BYTES = {"temporal": 2, "codec": 4}


def slots_that_fit(config: dict[str, Any], device: str, most: int) -> int:
    """The largest batch size whose state fits beside the weights and their float32 copy.

    It counts all of the GPU's memory, not what is free, so that every part takes the same number.
    """
    weights_bytes = 0
    slot_bytes = 0
    for stage, number_bytes in _NUMBER_BYTES.items():
        module = network(stage, config, {})
        for weight in module.parameters():
            weights_bytes += weight.numel() * (number_bytes + _FLOAT32_BYTES)
        for state in empty_state(module, stage, 0).values():
            slot_bytes += state.shape[1:].numel() * number_bytes

    total_bytes = torch.cuda.get_device_properties(device).total_memory
    room_bytes = total_bytes - weights_bytes - _SPARE_BYTES
    fitting = [slots for slots in batches(most) if slots * slot_bytes <= room_bytes]
    return max(fitting, default=1)
