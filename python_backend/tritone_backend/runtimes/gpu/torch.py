"""The torch runtime, which runs the networks themselves.

All that it needs of a bundle's graphs is where their weights lie.
"""

from typing import Any

import torch

from tritone_backend.bundles.manifest import NEXT, STATE, UNREAD, Bundle
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.graph import InputSpec
from tritone_backend.shapes import Shape
from tritone_build.networks.catalog import METHODS, empty_state, example_inputs, loaded_network

from .device import DeviceStage
from .launch import Execute
from .pool import Layout, Tensors
from .tf32 import allow_tf32

_MAX_COMPILED_SHAPES = 256  # of one function. torch's own limit is 8


class TorchStage(DeviceStage):
    """A stage that runs its torch network: eagerly, or if `fused` with its layers compiled."""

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
            # The codec has the most shapes, and the least to gain from a compile for each.
            fuse(self.network, any_shape=name == "codec")
            with torch._dynamo.config.patch(
                recompile_limit=_MAX_COMPILED_SHAPES, force_parameter_static_shapes=False
            ):
                self.start(graphs)
        else:
            self.start(graphs)

    def input_specs(self, operation: str, length: int) -> dict[str, InputSpec]:
        open_ended = getattr(self.network, "open_ended", ())
        specs = {}
        for name, example in example_inputs(self.network, self.name, operation, 0).items():
            row_shape = tuple(example.shape[1:])
            if name in open_ended:
                row_shape = (length, *row_shape[1:])
            specs[name] = InputSpec(row_shape, is_integer=not example.is_floating_point())
        return specs

    def state_layouts(self) -> dict[str, Layout]:
        layouts = {}
        for name, state in empty_state(self.network, self.name, 0).items():
            dtype = self._dtype if state.is_floating_point() else state.dtype
            layouts[name] = Layout(tuple(state.shape[1:]), dtype)
        return layouts

    def bind(self, operation: str, shape: Shape, tensors: Tensors) -> Execute:
        method = getattr(self.network, METHODS[self.name][operation])
        inputs = {name.removeprefix(STATE): tensor for name, tensor in tensors.items()}

        def execute() -> Tensors:
            with torch.no_grad():
                results = method(inputs)

            outputs = {}
            for name, tensor in results.items():
                written_in_place = tensor is inputs.get(name)
                if written_in_place or name == UNREAD:
                    continue
                graph_name = NEXT + name if name in self.pool else name
                outputs[graph_name] = tensor
            return outputs

        return execute


def load_network(
    bundle: Bundle,
    stage: str,
    device: torch.device,
    dtype: torch.dtype,
    weights: Tensors | None = None,
) -> Any:
    """The stage's network, on `weights` if they are given, or else on the bundle's own."""
    if weights is None:
        weights = _bundle_weights(bundle, stage)
    on_device = {name: weight.to(device, dtype) for name, weight in weights.items()}
    return loaded_network(stage, bundle.config, on_device)


def fuse(network: Any, any_shape: bool) -> None:
    """Compiles the functions that the network names, such as a layer. All layers share the result.

    Compiling a whole stage would take minutes for each shape, and would fuse little more.
    """
    if not hasattr(network, "fusible"):
        return
    for owner, name in network.fusible():
        compiled = torch.compile(getattr(owner, name), fullgraph=True, dynamic=any_shape)
        setattr(owner, name, compiled)


def _bundle_weights(bundle: Bundle, stage: str) -> Tensors:
    weights = {}
    for operation in bundle.stages[stage]:
        for name, weight in graph.weights(bundle.graph(stage, operation)).items():
            weights[name] = torch.from_numpy(weight.mapped("c"))  # torch warns of read-only arrays
    return weights
