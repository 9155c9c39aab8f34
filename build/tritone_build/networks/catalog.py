"""Which network runs each stage of a model, for the exporter and for the torch runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .attention import Tensors
from .causal import lay_out
from .dsm import Dsm, DsmConfig
from .ecapa import Ecapa
from .mimi import Mimi, MimiConfig
from .packing import packed
from .pocket import Pocket, PocketCodec, PocketEncoder
from .qwen import Qwen
from .qwen_codec import QwenCodec
from .vits import VitsCodec

METHODS = {
    "temporal": {"prefill": "prefill", "step": "temporal"},
    "depth": {"step": "depth", "first": "first_codebook"},
    "codec": {"step": "step"},
    "encoder": {"step": "encode"},
    "speaker": {"step": "encode"},
}
"""For each stage and operation, the network's method."""

_NETWORKS: dict[str, dict[str, Callable[[dict[str, Any]], Any]]] = {
    "pocket": {"temporal": Pocket, "depth": Pocket, "codec": PocketCodec, "encoder": PocketEncoder},
    "qwen": {
        "temporal": Qwen,
        "depth": Qwen,
        "codec": QwenCodec,
        "encoder": lambda config: Mimi(
            MimiConfig.parse_transformers(config["codec"]["encoder_config"]), decodes=False
        ),
        "speaker": Ecapa,
    },
}


def network(stage: str, config: dict[str, Any], shapes: Mapping[str, Sequence[int]]) -> Any:
    """With no weights yet. `shapes` are those of the tensors that it will be given."""
    with torch.device("meta"):
        if "family" in config:
            return _NETWORKS[config["family"]][stage](config)
        if stage in ("temporal", "depth"):
            return Dsm(DsmConfig.parse(config))
        if "mimi" in config:
            return Mimi(MimiConfig.parse(config["mimi"]), codebooks=config.get("codebooks"))
        codec = config["tts_config"]["codec"]
        sizes = shapes["noise"][0], codec["frame_latents"], codec["lookahead_frames"]
        return VitsCodec(config["card"], config["dep_q"], *sizes)


def loaded_network(stage: str, config: dict[str, Any], tensors: Tensors) -> Any:
    """Ready to run, on these tensors. They need hold only what the stage uses, and may be from before `packing`."""
    module = network(stage, config, {name: tensor.shape for name, tensor in tensors.items()})
    module.to(
        next(iter(tensors.values())).dtype
    )  # a parameter that is left out may still be asked for its type
    module.load_state_dict(packed(tensors, torch.cat), strict=False, assign=True)
    module.requires_grad_(False)
    lay_out(module)
    return module


def example_inputs(module: Any, stage: str, operation: str, rows: int) -> Tensors:
    """For their names, shapes and types. The second axis of those that the network calls `open_ended` can vary."""
    return module.example(METHODS[stage][operation], rows)


def empty_state(module: Any, stage: str, rows: int) -> Tensors:
    if stage == "depth":
        return {}
    if stage == "encoder" and isinstance(module, Mimi):
        return module.state(rows, encoder=True)
    return module.state(rows)
