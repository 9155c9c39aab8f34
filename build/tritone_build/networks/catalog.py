"""Which network runs each stage of a model, for the exporter and for the torch runtime."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from . import dsm, kokoro, pocket, qwen
from .attention import Tensors
from .causal import lay_out
from .configs import Shapes
from .meta import without_weights
from .packing import packed

NETWORKS: dict[str, Callable[[str, dict[str, Any], Shapes], nn.Module]] = {
    "dsm": dsm.network,
    "kokoro": kokoro.network,
    "pocket": pocket.network,
    "qwen": qwen.network,
}
"""For each `family` that a config can name, the function that makes a stage's network."""

# The configs of the built-in voice and of Kyutai's models name no family.
_DEFAULT_FAMILY = "dsm"

METHODS = {
    "temporal": {"prefill": "prefill", "step": "temporal", "text": "text", "whole": "whole"},
    "depth": {"step": "depth", "first": "first_codebook"},
    "codec": {"step": "step"},
    "encoder": {"step": "encode"},
    "speaker": {"step": "encode"},
}
"""For each stage and operation, the network's method."""


def network(stage: str, config: dict[str, Any], shapes: Shapes) -> Any:
    """The stage's network, with no weights yet. `shapes` are those of the tensors it will get."""
    make = NETWORKS[config.get("family", _DEFAULT_FAMILY)]
    with without_weights():
        return make(stage, config, shapes)


def loaded_network(stage: str, config: dict[str, Any], tensors: Tensors) -> Any:
    """The stage's network, ready to run on these tensors.

    They need to hold only what the stage uses, and may come from a bundle that predates `packing`.
    """
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    module = network(stage, config, shapes)

    # A parameter that gets no tensor may still be asked for its type.
    any_tensor = next(iter(tensors.values()))
    module.to(any_tensor.dtype)

    module.load_state_dict(packed(tensors, torch.cat), strict=False, assign=True)
    module.requires_grad_(False)
    lay_out(module)
    return module


def example_inputs(module: Any, stage: str, operation: str, rows: int) -> Tensors:
    """Inputs that show the operation's names, shapes and types."""
    return module.example(METHODS[stage][operation], rows)


def empty_state(module: Any, stage: str, rows: int) -> Tensors:
    """Depth keeps nothing between calls, though it may share its network with temporal."""
    if stage == "depth":
        return {}
    return module.state(rows)
