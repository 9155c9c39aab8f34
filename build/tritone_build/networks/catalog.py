"""Which network runs each stage of a model, for the exporter and for the torch runtime."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .dsm import Dsm, DsmConfig
from .ecapa import Ecapa
from .mimi import Mimi, MimiConfig
from .pocket import Pocket, PocketCodec, PocketEncoder
from .qwen import Qwen
from .qwen_codec import QwenCodec
from .vits import VitsCodec

METHODS = {
    "temporal": {"prefill": "prefill", "step": "temporal"},
    "depth": {"step": "depth"},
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
        "encoder": lambda config: Mimi(MimiConfig.parse_transformers(config["codec"]["encoder_config"]), decodes=False),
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
            return Mimi(MimiConfig.parse(config["mimi"]))
        codec = config["tts_config"]["codec"]
        return VitsCodec(config["card"], shapes["noise"][0], codec["frame_latents"], codec["lookahead_frames"])
