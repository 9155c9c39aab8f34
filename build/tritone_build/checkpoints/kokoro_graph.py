"""Reads Kokoro's weights from its published ONNX graph, under the names of our own network."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tritone_backend.stages import Arrays

from .files import damaged

_WINDOW = 20
_OVERLAP = 4  # The published graph multiplies its inverse transform by this.
_ONNX_GATES_IN_TORCH_ORDER = [0, 2, 3, 1]
_STACKS_PER_LEVEL = 3

# From the start of each upsampling. The second drops three, and the published model then pads one.
_DROPPED_OUTPUTS = (5, 2)

# The generator reads the phases of its source. In the published graph, some of those are decided by
# how ONNX Runtime's Fourier transform rounds. Other choices move the speech's spectrum by up to
# 3.5 dB, so ours are the same. The first and last bins are real numbers, whose phase is π or -π by
# the sign of a tiny error. The phases of a constant source were read from that graph.
_ROUNDING = 1e-7
_CONSTANT_PHASES = [np.pi, 0, 2.49, -2.125, 0.793, -2.129, 0.173, 2.927, -1.345, 2.736, -1.547]

# These apply in turn, each to the result of the one before.
_RENAMES: list[tuple[str, Any]] = [
    (r"^(encoder|decoder)\.", ""),
    (r"^(F0|N|shared)\.", r"predictor.\1."),
    (r"^bert\.(embeddings|encoder)\.", "bert."),
    (r"albert_layer_groups\.0\.albert_layers\.0\.(attention\.)?", "layer."),
    (r"\.linear_layer|(?<=asr_res)\.0", ""),
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^decoder\.generator\.m_source\.", "source."),
    (r"^decoder\.generator\.", "generator."),
    (r"stft\.istft\.stft\.", ""),
    (r"ups\.(\d)", r"levels.\1.up"),
    (r"noise_res\.(\d)", r"levels.\1.source_stack"),
    (
        r"resblocks\.(\d)",
        lambda found: "levels.{}.stacks.{}".format(*divmod(int(found[1]), _STACKS_PER_LEVEL)),
    ),
    (r"(conv|adain|alpha)s?1\.(\d)", r"first.\2.\1"),
    (r"(conv|adain|alpha)s?2\.(\d)", r"second.\2.\1"),
]


def read_graph(path: Path) -> Arrays:
    """Every weight of the published model. Its weight norms were folded when it was exported."""
    try:
        graph = onnx.load(path).graph
    except DecodeError as error:
        raise damaged(path, error) from error

    tensors = {}
    for name, values in _published_tensors(graph):
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        tensors[name] = values.ravel() if name.endswith(".alpha") else values

    if "generator.inverse_basis" not in tensors:
        raise damaged(path, "it is not the float32 graph of Kokoro")
    for name in [name for name in tensors if name.endswith(".alpha")]:
        tensors[name.replace(".alpha", ".scale")] = 1 / tensors[name]

    del tensors["generator.window_sum"]
    inverse = _OVERLAP * tensors.pop("generator.inverse_basis")
    tensors["generator.inverse.matrix"] = _as_matrix(inverse, _WINDOW // _OVERLAP)
    for level, dropped in enumerate(_DROPPED_OUTPUTS):
        name = f"generator.levels.{level}"
        kernel = tensors.pop(f"{name}.up.weight")
        stride = kernel.shape[2] // 2
        centred = np.pad(kernel, ((0, 0), (0, 0), (stride - dropped, dropped)))
        tensors[f"{name}.up.matrix"] = _as_matrix(centred, stride)
        tensors[f"{name}.bias"] = tensors.pop(f"{name}.up.bias")

    tensors["generator.forward_basis"] = fourier_basis()
    tensors["generator.constant_phases"] = np.array(_CONSTANT_PHASES, np.float32)
    return tensors


def fourier_basis() -> NDArray[np.float32]:
    """From the samples of a Hann window to the real parts of their spectrum, then the imaginary."""
    window = np.hanning(_WINDOW + 1)[:-1]
    spectra = np.fft.rfft(np.diag(window))
    spectra.imag[:, 0] = -_ROUNDING * window
    spectra.imag[:, -1] = _ROUNDING * window
    return np.hstack([spectra.real, spectra.imag]).astype(np.float32)


def _as_matrix(kernel: NDArray[Any], stride: int) -> NDArray[Any]:
    """A transposed kernel [inputs, outputs, taps * stride] as [taps * inputs, stride * outputs]."""
    inputs, outputs, _ = kernel.shape
    earliest_input_first = kernel.reshape(inputs, outputs, -1, stride)[:, :, ::-1]
    return earliest_input_first.transpose(2, 0, 3, 1).reshape(-1, stride * outputs)


def _published_tensors(graph: onnx.GraphProto) -> Iterator[tuple[str, NDArray[Any]]]:
    """Most kept their names in the export. The others are named by their bias, or by their node."""
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    named = {name for name in stored if name.startswith(("encoder.", "decoder."))}
    for name in sorted(named):
        yield name, stored[name]

    bias_after = {node.input[1]: node.input[0] for node in graph.node if node.op_type == "Add"}
    for node in graph.node:
        weight = node.input[1] if len(node.input) > 1 else ""
        if weight not in stored or weight in named:
            continue

        module = ".".join(node.name.split("/")[1:-1])
        if node.op_type == "LSTM":
            yield from _lstm_tensors(module, *(stored[name] for name in node.input[1:4]))
        elif node.op_type == "MatMul":
            yield _weight_beside(bias_after[node.output[0]]), stored[weight].T
        elif node.op_type.startswith("Conv"):
            bias = node.input[2] if len(node.input) > 2 else f"{module}.bias"
            yield _weight_beside(bias), stored[weight]


def _weight_beside(bias: str) -> str:
    return bias.removesuffix("bias") + "weight"


def _lstm_tensors(
    module: str, inputs: NDArray[Any], recurrent: NDArray[Any], biases: NDArray[Any]
) -> Iterator[tuple[str, NDArray[Any]]]:
    for index, direction in enumerate(("forwards", "backwards")):
        input_bias, recurrent_bias = np.split(biases[index], 2)
        parts = {
            "weight_ih_l0": inputs[index],
            "weight_hh_l0": recurrent[index],
            "bias_ih_l0": input_bias,
            "bias_hh_l0": recurrent_bias,
        }
        for name, values in parts.items():
            gates = np.split(values, len(_ONNX_GATES_IN_TORCH_ORDER))
            reordered = np.concatenate([gates[gate] for gate in _ONNX_GATES_IN_TORCH_ORDER])
            yield f"{module}.{direction}.{name}", reordered
