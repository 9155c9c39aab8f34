"""The torch runtime: the networks themselves. Eager it is the reference, and on a GPU it is fused."""

from typing import Any

import numpy as np
import torch

from tritone_build.networks.catalog import METHODS, network

from ..bundle import NEXT, STATE, UNREAD, Bundle
from . import graph
from .device import DeviceStage, Execute, Tensors


def load_network(bundle: Bundle, stage: str, device: torch.device, dtype: torch.dtype) -> Any:
    """The stage's network, with those of its weights that the stage's graphs use."""
    weights = {n: w for op in bundle.stages[stage] for n, w in graph.weights(bundle.graph(stage, op)).items()}
    module = network(stage, bundle.config, {name: weight.shape for name, weight in weights.items()})
    tensors = {
        name: torch.from_numpy(np.memmap(weight.file, "<f4", "c", weight.offset, weight.shape)).to(device, dtype)
        for name, weight in weights.items()
    }
    module.load_state_dict(tensors, strict=False, assign=True)
    return module.requires_grad_(False)


class TorchStage(DeviceStage):
    def __init__(
        self, bundle: Bundle, name: str, slots: int, device: str, *, fused: bool = False, graphs: bool = True
    ) -> None:
        super().__init__(bundle, name, slots, device)
        self._dtype = getattr(torch, self.precision)
        module = load_network(bundle, name, self.device, self._dtype)
        self._methods = {operation: getattr(module, METHODS[name][operation]) for operation in self.specs}
        if fused:
            self._methods["step"] = torch.compile(self._methods["step"], fullgraph=True)
        self.start(graphs)

    def state_type(self, name: str) -> torch.dtype:
        return self._dtype

    def bind(self, operation: str, shape: tuple[int, int], tensors: Tensors) -> Execute:
        method, named = self._methods[operation], {name.removeprefix(STATE): t for name, t in tensors.items()}

        def execute() -> Tensors:
            with torch.no_grad():
                outputs = method(named)
            fresh = {name: t for name, t in outputs.items() if name != UNREAD and t is not named.get(name)}
            return {NEXT + name if name in self.pool else name: t for name, t in fresh.items()}

        return execute
