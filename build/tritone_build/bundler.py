"""Builds bundles into the cache: first a checkpoint's graphs and weights, then a copy by links with its voices."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from tqdm import tqdm

from tritone import InvalidError
from tritone_backend.bundles.cache import cached_bytes, entry, making, scratch_in, writing
from tritone_backend.bundles.delivery import node
from tritone_backend.bundles.delivery.layout import is_pushed
from tritone_backend.bundles.manifest import (
    FORMAT,
    MANIFEST,
    VOICE_FILE,
    Bundle,
    BundleError,
    digest,
)
from tritone_backend.runtimes import graph as onnx_graph

from .checkpoints.dsm import BUILTIN, Checkpoint
from .checkpoints.parts import Model, Voice, Weights
from .checkpoints.registry import find_checkpoint
from .hub import checked_digest
from .voices import find_voices, saved_presets

_FORMAT_2_FAMILIES = "kyutai", "qwen"
_EXPORTER = "export.py", "tracing.py", "networks/*.py"


def build(model: str, *, codebooks: int | None = None, voices: Sequence[str] = ()) -> Bundle:
    """The bundle of `builtin`, a hub id, a checkpoint's folder, a folder that is a bundle, or a pushed URL.

    `voices` are as `find_voices` takes them. A bundle keeps its own unless some are given.
    """
    if model != "builtin" and (saved := _built_already(model)):
        if codebooks not in (None, saved.config.get("codebooks")):
            raise BundleError(
                f"{model} is built already: to change its codebooks, build from the checkpoint"
            )
        if saved.family == "dsm" or not voices:
            return saved
        found = find_voices(voices, saved.config, saved_presets(saved))
        return _voiced([saved.files, saved.config], lambda: saved, found)
    checkpoint = find_checkpoint(model, codebooks)
    with ThreadPoolExecutor() as threads:
        digests = list(threads.map(checked_digest, checkpoint.files))
    if checkpoint.family == "dsm":
        return _cached(_key(checkpoint, digests), partial(_assemble, checkpoint, {}))
    ours = {"weights_sha256": digests[-1]}  # which stored voices are filed under
    found = find_voices(voices, checkpoint.config | ours, checkpoint.presets())
    return build_model(checkpoint, digests, found, ours)


def build_model(model: Model, contents: Any, voices: list[Voice], ours: dict[str, str]) -> Bundle:
    """`contents` names its weights and tokenizer, for the cache. `ours` joins its config."""
    key = _key(model, contents)
    return _voiced(key, partial(_cached, key, partial(_assemble, model, ours)), voices)


def blank_bundle(model: Model, stages: Iterable[str], folder: Path) -> Bundle:
    """The model's bundle, with none of its files yet."""
    operations = {stage: ["step"] for stage in stages}
    if model.config.get("cross_attention"):
        operations["temporal"].insert(0, "prefill")
    if model.family == "kyutai":
        operations["depth"].append("first")
    return Bundle(
        folder,
        family=model.family,
        sample_rate=model.codec["sample_rate"],
        frame_samples=model.codec["frame_samples"],
        lookahead_frames=model.codec["lookahead_frames"],
        voices=["default"] * (model.family == "dsm"),
        stages={
            stage: {name: f"{stage}.{name}.onnx" for name in names}
            for stage, names in operations.items()
        },
        config=model.config | {"tokenizer_name": model.tokenizer_name},
        files={},
        format=2 if model.family in _FORMAT_2_FAMILIES else 1,
    )


def save(bundle: Bundle, folder: Path) -> None:
    """Copies a bundle to a new or empty folder, whole or not at all."""
    with suppress(BundleError):
        if Bundle.open(folder).verify() == replace(bundle, folder=folder):
            return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BundleError(f"{folder} is not empty: remove it, or choose another folder")
    folder = folder.resolve()
    with scratch_in(folder.parent) as scratch:
        copy = copy_folder(bundle.folder, scratch / "bundle")
        with suppress(FileNotFoundError):
            folder.rmdir()
        copy.rename(folder)


def copy_folder(source: Path, target: Path) -> Path:
    def copy(file: str, to: str) -> None:
        with writing(Path(to)):  # or `copytree` goes on, and lists an error for every file
            shutil.copy2(file, to)

    return shutil.copytree(source, target, copy_function=copy)


def fill_weights(graph: Path, weights: Weights) -> None:
    """Writes the float32 weights file that a graph refers to, one tensor at a time."""
    with graph.with_suffix(".weights").open("wb") as file:
        for name, place in onnx_graph.weights(graph).items():
            if name not in weights or tuple(weights[name].shape) != place.shape:
                raise BundleError(
                    f"the checkpoint has no tensor {name} of shape {list(place.shape)}"
                )
            file.seek(place.offset)
            file.write(np.ascontiguousarray(weights[name].read(), "<f4").data)


def graph_bytes(config: dict[str, Any], stage: str, operation: str, weights: Weights) -> bytes:
    """Shipped, cached or exported. Other weights of the same shapes need no new export."""
    if config == Checkpoint.open(BUILTIN).config:
        return (BUILTIN / f"{stage}.{operation}.onnx").read_bytes()

    def make() -> bytes:
        from .export import export  # needs torch

        return export(config, stage, operation, weights)

    shapes = {name: list(weights[name].shape) for name in sorted(weights)}
    shaping = config if stage in ("depth", "codec") else config | {"codebooks": None}
    return cached_bytes(entry("graphs", shaping, stage, operation, shapes, _code(*_EXPORTER)), make)


def _built_already(model: str) -> Bundle | None:
    if is_pushed(model):
        from tritone_backend.bundles.delivery.pull import pull  # loads the storage library

        return pull(model)
    if not Path(model, MANIFEST).exists():
        return None
    folder = Path(model).resolve()
    if folder.parent in node.entries():  # as `tritone pull` printed it
        node.keep(folder.parent)
    return Bundle.open(folder).verify()


def _code(*patterns: str) -> list[str]:
    return [
        digest(path) for pattern in patterns for path in sorted(Path(__file__).parent.glob(pattern))
    ]


def _exporter() -> list[str]:
    """Changes with the code and graphs that turn a checkpoint into a bundle."""
    return _code("*.py", "checkpoints/*.py", "networks/*.py", "builtin/*.onnx")


def _cached(key: Any, assemble: Callable[[Path], None]) -> Bundle:
    target = entry("bundles", key)
    with suppress(BundleError):
        return Bundle.open(target).verify()
    with making(target) as side:
        with suppress(BundleError):  # whoever held the lock may have built it
            return Bundle.open(target).verify()
        shutil.rmtree(target, ignore_errors=True)
        side.mkdir()
        assemble(side)
        return Bundle.open(side.rename(target))


def _key(model: Model, contents: Any) -> list[Any]:
    return [FORMAT, model.config, _exporter(), contents]


def _assemble(model: Model, ours: dict[str, str], folder: Path) -> None:
    weights = model.weights()
    bundle = blank_bundle(model, weights, folder)
    (folder / model.tokenizer_name).write_bytes(model.tokenizer())
    jobs = [
        (stage, operation)
        for stage, operations in bundle.stages.items()
        for operation in operations
    ]
    for stage, operation in tqdm(jobs, "Building the bundle", unit="graph", disable=None):
        graph = bundle.graph(stage, operation)
        graph.write_bytes(graph_bytes(model.config, stage, operation, weights[stage]))
        fill_weights(graph, weights[stage])
    paths = sorted(folder.iterdir())
    with ThreadPoolExecutor() as threads:
        files = dict(zip((path.name for path in paths), threads.map(digest, paths), strict=True))
    replace(bundle, config=bundle.config | ours, files=files).write_manifest()


def _voiced(key: Any, plain: Callable[[], Bundle], voices: list[Voice]) -> Bundle:
    licences = {voice.name: voice.licence for voice in voices if voice.licence}

    def assemble(folder: Path) -> None:
        bundle = plain()
        former = {VOICE_FILE.format(i) for i in range(len(bundle.voices))}
        files = {name: sha256 for name, sha256 in bundle.files.items() if name not in former}
        for name in files:
            try:
                os.link(bundle.folder / name, folder / name)
            except OSError:
                shutil.copyfile(bundle.folder / name, folder / name)
        for i, voice in enumerate(voices):
            try:
                tensors = {
                    name: np.ascontiguousarray(tensor)
                    for name, tensor in voice.make(bundle).items()
                }
            except InvalidError as error:
                raise BundleError(*error.args) from None
            (path := folder / VOICE_FILE.format(i)).write_bytes(safetensors.numpy.save(tensors))
            files[path.name] = digest(path)
        names, config = [voice.name for voice in voices], bundle.config | {"licences": licences}
        replace(bundle, folder=folder, voices=names, config=config, files=files).write_manifest()

    return _cached(
        [key, _exporter(), licences, [(voice.name, voice.sha256) for voice in voices]], assemble
    )
