"""Builds bundles into a cache that processes can share, and that an interrupted build cannot spoil."""

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from tqdm import tqdm

from tritone_backend.bundle import FORMAT, MANIFEST, Bundle, BundleError, digest

from .checkpoint import BUILTIN, Checkpoint, Weights

_LOCK_WAIT_S = 3600


def build(model: str) -> Bundle:
    """The bundle of `builtin`, of a checkpoint folder, or of a folder that is a bundle already."""
    folder = BUILTIN if model == "builtin" else Path(model).resolve()
    if (folder / MANIFEST).exists():
        return Bundle.open(folder).verify()
    if not folder.is_dir():
        raise BundleError(f"unknown model {model!r}: give builtin, or the folder of a checkpoint or a bundle")
    checkpoint = Checkpoint.open(folder)
    cache = Path(os.environ.get("TRITONE_HOME") or user_cache_path("tritone")).resolve() / "bundles"
    target = cache / _key(checkpoint)
    with suppress(BundleError):
        return Bundle.open(target).verify()

    cache.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(target.with_suffix(".lock"), _LOCK_WAIT_S):
            with suppress(BundleError):  # whoever held the lock may have built it
                return Bundle.open(target).verify()
            partial = target.with_suffix(".partial")
            for leftover in (partial, target):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            _assemble(checkpoint, partial)
            return Bundle.open(partial.rename(target))
    except Timeout as error:
        raise BundleError(f"another process has been building {target} for over {_LOCK_WAIT_S} s") from error


def save(bundle: Bundle, folder: Path) -> None:
    """Copies a bundle to a new or empty folder, whole or not at all."""
    with suppress(BundleError):
        if Bundle.open(folder).verify() == replace(bundle, folder=folder):
            return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BundleError(f"{folder} is not empty: remove it, or choose another folder")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".tritone-") as scratch:
        copy = shutil.copytree(bundle.folder, Path(scratch, "bundle"))
        with suppress(FileNotFoundError):
            folder.rmdir()
        copy.rename(folder)


def fill_weights(graph: Path, weights: Weights) -> None:
    """Writes the float32 weights file that a graph refers to, one tensor at a time."""
    with graph.with_suffix(".weights").open("wb") as file:
        for tensor in onnx.load(graph, load_external_data=False).graph.initializer:
            if place := {entry.key: entry.value for entry in tensor.external_data}:
                array = weights[tensor.name]() if tensor.name in weights else None
                if array is None or list(array.shape) != tensor.dims:
                    raise BundleError(f"the checkpoint has no tensor {tensor.name} of shape {list(tensor.dims)}")
                file.seek(int(place["offset"]))
                file.write(np.ascontiguousarray(array, "<f4").data)


def _key(checkpoint: Checkpoint) -> str:
    """Changes with the checkpoint, and with the code and graphs that turn it into a bundle."""
    here = Path(__file__).parent
    exporter = sorted([*here.glob("*.py"), *here.glob("networks/*.py"), *BUILTIN.glob("*.onnx")])
    parts = [FORMAT, checkpoint.config, *map(digest, [*checkpoint.files, *exporter])]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _assemble(checkpoint: Checkpoint, folder: Path) -> None:
    config, codec = checkpoint.config, checkpoint.codec
    transformers = checkpoint.transformer_weights()
    weights = {"temporal": transformers, "depth": transformers, "codec": checkpoint.codec_weights()}
    if config == Checkpoint.open(BUILTIN).config:
        for graph in BUILTIN.glob("*.onnx"):
            shutil.copyfile(graph, folder / graph.name)
    else:
        from .export import export  # needs torch

        export(checkpoint, folder)

    stages: dict[str, dict[str, str]] = {stage: {} for stage in weights}
    for graph in tqdm(sorted(folder.glob("*.onnx")), "Building the bundle", unit="graph", disable=None):
        stage, operation = graph.stem.split(".")
        stages[stage][operation] = graph.name
        fill_weights(graph, weights[stage])
    tokenizer = shutil.copyfile(checkpoint.folder / config["tokenizer_name"], folder / "tokenizer.model")
    Bundle(
        folder,
        family="dsm",
        sample_rate=codec["sample_rate"],
        frame_samples=codec["frame_samples"],
        lookahead_frames=codec["lookahead_frames"],
        voices=["default"],
        stages=stages,
        config=config | {"tokenizer_name": tokenizer.name},
        files={path.name: digest(path) for path in sorted(folder.iterdir())},
    ).write_manifest()
