"""The torch runtime: the networks themselves. It reads a bundle's weights, and needs nothing else of its graphs."""

from typing import Any

import numpy as np
import torch

from tritone_backend.bundles.manifest import NEXT, STATE, UNREAD, Bundle
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.graph import Spec
from tritone_backend.shapes import Shape
from tritone_build.networks.catalog import METHODS, empty_state, example_inputs, loaded_network

from .device import DeviceStage
from .launch import Execute
from .pool import Layout, Tensors
from .tf32 import allow_tf32

_MAX_COMPILED_SHAPES = 256  # of one function. torch's own limit is 8


def load_network(
    bundle: Bundle,
    stage: str,
    device: torch.device,
    dtype: torch.dtype,
    weights: Tensors | None = None,
) -> Any:
    """The stage's network, on `weights` if they are given, or else on those that the stage's graphs use."""
    if weights is None:
        weights = {}
        for operation in bundle.stages[stage]:
            for name, place in graph.weights(bundle.graph(stage, operation)).items():
                weights[name] = torch.from_numpy(
                    np.memmap(place.file, "<f4", "c", place.offset, place.shape)
                )
    return loaded_network(
        stage, bundle.config, {name: weight.to(device, dtype) for name, weight in weights.items()}
    )


def fuse(network: Any, any_shape: bool) -> None:
    """Compiles the functions that the network names, such as a layer. All layers share the result.

    Compiling a whole stage would take minutes for each shape, and fuse little more.
    """
    for owner, name in network.fusible() if hasattr(network, "fusible") else ():
        setattr(owner, name, torch.compile(getattr(owner, name), fullgraph=True, dynamic=any_shape))


class TorchStage(DeviceStage):
    def __init__(
        self,
        bundle: Bundle,
        name: str,
        slots: int,
        device: str,
        *,
        fused: bool = False,
        graphs: bool = True,
        precision: str | None = None,
        weights: Tensors | None = None,
    ) -> None:
        super().__init__(bundle, name, slots, device, precision)
        if self.queue.is_gpu:
            allow_tf32()
        self._dtype = getattr(torch, self.precision)
        self.network = load_network(bundle, name, self.device, self._dtype, weights)
        if fused:
            fuse(
                self.network, any_shape=name == "codec"
            )  # which has the most shapes, and the least to gain
            with torch._dynamo.config.patch(
                recompile_limit=_MAX_COMPILED_SHAPES, force_parameter_static_shapes=False
            ):
                self.start(graphs)
        else:
            self.start(graphs)

    def input_specs(self, operation: str, length: int) -> dict[str, Spec]:
        open_ended = getattr(self.network, "open_ended", ())
        specs = {}
        for name, example in example_inputs(self.network, self.name, operation, 0).items():
            shape = (length, *example.shape[2:]) if name in open_ended else tuple(example.shape[1:])
            specs[name] = Spec(shape, whole=not example.is_floating_point())
        return specs

    def state_layouts(self) -> dict[str, Layout]:
        return {
            name: Layout(
                tuple(state.shape[1:]), self._dtype if state.is_floating_point() else state.dtype
            )
            for name, state in empty_state(self.network, self.name, 0).items()
        }

    def bind(self, operation: str, shape: Shape, tensors: Tensors) -> Execute:
        method = getattr(self.network, METHODS[self.name][operation])
        named = {name.removeprefix(STATE): tensor for name, tensor in tensors.items()}

        def execute() -> Tensors:
            with torch.no_grad():
                outputs = method(named)
            new = {
                name: tensor
                for name, tensor in outputs.items()
                if name != UNREAD and tensor is not named.get(name)
            }
            return {
                NEXT + name if name in self.pool else name: tensor for name, tensor in new.items()
            }

        return execute
