"""Checkpoints of each family, with made-up weights that compress to almost nothing."""

import shutil
import zlib

import torch
from safetensors.torch import load_file, save_file

from helpers import kyutai, reference_runs
from tritone_bench.random_models import random_checkpoints
from tritone_bench.reference import reference_packages
from tritone_build.checkpoints.dsm import BUILTIN

# A prime above the longest table's length, so that no two rows of a tensor are alike.
PERIOD = 4099
PATTERN = torch.randint(-7, 8, [PERIOD], generator=torch.Generator().manual_seed(0)) / 4

# A row to scale up, and its gain, so that a model chooses its own words and its own end.
LOUD_ROWS = {"text_linear.weight": (0, 4), "talker.codec_head.weight": (2150, 4)}


def write_all(folder):
    """Returns each checkpoint's folder, and the voices to build it with."""
    voices = {
        "dsm": [],
        "kyutai-1.6b": kyutai.write_tiny(folder / "kyutai-1.6b", kyutai.LARGE),
        "kyutai-0.75b": kyutai.write_tiny(folder / "kyutai-0.75b", kyutai.SMALL)[1:],
        "pocket": ["alba"],
        "qwen-custom": [],
        "qwen-base": [],
    }
    # With the built-in voice's config, its bundle gets the graphs that the release ships.
    shutil.copytree(BUILTIN, folder / "dsm")
    with reference_packages.process() as process:
        process.submit(
            random_checkpoints.write_pocket,
            folder / "pocket",
            "english",
            reference_runs.TINY_POCKET,
        ).result()
        process.submit(
            reference_runs.write_tiny_qwen, folder / "qwen-custom", "custom_voice"
        ).result()
        process.submit(reference_runs.write_tiny_qwen, folder / "qwen-base", "base").result()
    for path in folder.rglob("*.safetensors"):
        tensors = {name: compressible(name, tensor) for name, tensor in load_file(path).items()}
        save_file(tensors, path)
    return {name: (folder / name, voices[name]) for name in voices}


def compressible(name, tensor):
    """A matrix becomes a stretch of the pattern, with about the same spread.

    Gains and biases are only rounded.
    """
    if not tensor.is_floating_point():
        return tensor
    if tensor.squeeze().ndim < 2:
        return tensor.bfloat16().to(tensor.dtype)
    spread = tensor.float().nan_to_num().std()
    scale = 2 ** spread.log2().round()
    places = zlib.crc32(name.encode()) + torch.arange(tensor.numel())
    values = scale * PATTERN[places % PERIOD].view(tensor.shape)
    if name in LOUD_ROWS:
        row, gain = LOUD_ROWS[name]
        values[row] *= gain
    return values.to(tensor.dtype)
