"""Rewrites convolutions over time as matrix products, which can then run in int8.

ONNX Runtime has convolutions in int8 of its own, but their results have only eight bits too.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.helper import make_node

_SWAP_TIME_AND_CHANNELS = [0, 2, 1]


class Unfolding(NamedTuple):
    """How one convolution reads its input."""

    taps: int
    dilation: int
    padding: tuple[int, int]

    @classmethod
    def of(cls, conv: onnx.NodeProto) -> "Unfolding | None":
        """It is None for a convolution with a stride, with groups, or with only one tap."""
        settings = {each.name: helper.get_attribute_value(each) for each in conv.attribute}
        (taps,) = settings["kernel_shape"]
        if taps == 1 or settings["strides"] != [1] or settings["group"] != 1:
            return None
        before, after = settings["pads"]
        return cls(taps, settings["dilations"][0], (before, after))

    def nodes(self, sequence: str, windows: str) -> list[onnx.NodeProto]:
        """From [B, T, C] to what each output reads, [B, outputs, taps * C]."""
        nodes: list[onnx.NodeProto] = []

        def add(operator: str, *inputs: Any, **attributes: Any) -> str:
            names = [each if isinstance(each, str) else constant(each) for each in inputs]
            output = f"{windows}.{len(nodes)}"
            nodes.append(make_node(operator, names, [output], **attributes))
            return output

        def constant(value: Any) -> str:
            return add("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

        before, after = self.padding
        if before or after:
            sequence = add("Pad", sequence, [0, before, 0, 0, after, 0])

        offsets = self.dilation * np.arange(self.taps)
        length = add("Gather", add("Shape", sequence), 1)
        starts = add("Range", 0, add("Sub", length, offsets[-1]), 1)
        positions = add("Add", add("Unsqueeze", starts, [1]), offsets)
        gathered = add("Gather", sequence, positions, axis=1)
        shape = constant([0, 0, -1])
        return [*nodes, make_node("Reshape", [gathered, shape], [windows])]


def as_matrix(kernel: NDArray[Any]) -> NDArray[Any]:
    """[outputs, C, taps] to [taps * C, outputs]."""
    return kernel.transpose(2, 1, 0).reshape(-1, len(kernel))


def swap_axes(source: str, result: str) -> onnx.NodeProto:
    """A convolution has its channels first. ONNX Runtime drops two such swaps in a row."""
    return make_node("Transpose", [source], [result], perm=_SWAP_TIME_AND_CHANNELS)
