"""Builds bundles into the cache.

A build makes two entries. The base bundle holds a checkpoint's graphs, weights and tokenizer. The
bundle that is returned links to those files and adds the voices, so other voices cost little.
"""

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
from tritone_backend.bundles.cache import entry, making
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
from tritone_backend.families.registry import has_fixed_voice
from tritone_backend.voices.names import DEFAULT_VOICE

from .checkpoints.protocol import Checkpoint, Config, Model, Voice
from .checkpoints.registry import find_checkpoint, loader_of
from .checkpoints.tensors import Weights
from .graphs import fill_weights, graph_bytes
from .hub import checked_digest
from .version import EXPORTER_VERSION
from .voices import VoiceFinder, saved_presets


def build(model: str, *, codebooks: int | None = None, voices: Sequence[str] = ()) -> Bundle:
    """The bundle of `builtin`, a hub id, a checkpoint's folder, a bundle's folder or a pushed URL.

    `VoiceFinder.find` says what `voices` can be. A bundle keeps its own unless some are given.
    """
    saved = _open_if_bundle(model)
    if saved is None:
        return _from_checkpoint(find_checkpoint(model, codebooks), voices)

    if codebooks not in (None, saved.config.get("codebooks")):
        raise BundleError(
            f"{model} is built already: to change its codebooks, build from the checkpoint"
        )
    return _from_bundle(saved, voices)


def build_model(model: Model, contents: Any, voices: list[Voice], extra_config: Config) -> Bundle:
    """The model's bundle with these voices.

    `contents` is any JSON value that identifies the model's weights and tokenizer, for the cache.
    """
    key = _base_key(model, contents)

    def base() -> Bundle:
        return _cached(key, partial(_write_base, model, extra_config))

    return _with_voices(key, base, voices)


def blank_bundle(model: Model, stages: Iterable[str], folder: Path) -> Bundle:
    """Describes the model's bundle, none of whose files has been written yet."""
    loader = loader_of(model.family)

    graph_files = {}
    for stage in stages:
        operations = loader.operations(model.config, stage)
        graph_files[stage] = {operation: f"{stage}.{operation}.onnx" for operation in operations}

    return Bundle(
        folder,
        family=model.family,
        sample_rate=model.codec["sample_rate"],
        frame_samples=model.codec["frame_samples"],
        lookahead_frames=model.codec["lookahead_frames"],
        voices=[DEFAULT_VOICE] if loader.has_fixed_voice else [],
        stages=graph_files,
        config=model.config | {"tokenizer_name": model.tokenizer_name},
        files={},
        format=loader.manifest_format,
    )


def _open_if_bundle(model: str) -> Bundle | None:
    if model == "builtin":
        return None
    if is_pushed(model):
        from tritone_backend.bundles.delivery.pull import pull  # loads the storage library

        return pull(model)
    if not Path(model, MANIFEST).exists():
        return None

    folder = Path(model).resolve()
    was_pulled = folder.parent in node.entries()  # `tritone pull` prints such a path.
    if was_pulled:
        node.keep(folder.parent)
    return Bundle.open(folder).verify()


def _from_bundle(saved: Bundle, voice_names: Sequence[str]) -> Bundle:
    if not voice_names or has_fixed_voice(saved):
        return saved

    source = loader_of(saved.family).voice_source(saved.config)
    finder = VoiceFinder(source, saved_presets(saved), saved.config.get("weights_sha256", ""))
    return _with_voices([saved.files, saved.config], lambda: saved, finder.find(voice_names))


def _from_checkpoint(checkpoint: Checkpoint, voice_names: Sequence[str]) -> Bundle:
    with ThreadPoolExecutor() as threads:
        digests = list(threads.map(checked_digest, checkpoint.files))

    if checkpoint.has_fixed_voice:
        return _cached(_base_key(checkpoint, digests), partial(_write_base, checkpoint, {}))

    weights_sha256 = digests[-1]  # Stored voices are filed under this.
    source = checkpoint.voice_source(checkpoint.config)
    voices = VoiceFinder(source, checkpoint.presets(), weights_sha256).find(voice_names)
    return build_model(checkpoint, digests, voices, {"weights_sha256": weights_sha256})


def _base_key(model: Model, contents: Any) -> list[Any]:
    return [FORMAT, EXPORTER_VERSION, model.config, contents]


def _cached(key: Any, write: Callable[[Path], None]) -> Bundle:
    """The cache's bundle for the key. If it is missing or damaged, `write` fills a new folder."""
    target = entry("bundles", key)
    with suppress(BundleError):
        return Bundle.open(target).verify()

    with making(target) as side:
        with suppress(BundleError):  # Whoever held the lock may have built it.
            return Bundle.open(target).verify()

        shutil.rmtree(target, ignore_errors=True)
        side.mkdir()
        write(side)
        side.rename(target)
        return Bundle.open(target)


def _write_base(model: Model, extra_config: Config, folder: Path) -> None:
    weights = model.weights()
    bundle = blank_bundle(model, weights.keys(), folder)
    (folder / model.tokenizer_name).write_bytes(model.tokenizer())

    graphs = []
    for stage, operations in bundle.stages.items():
        for operation in operations:
            graphs.append((stage, operation))

    for stage, operation in tqdm(graphs, "Building the bundle", unit="graph", disable=None):
        path = bundle.graph(stage, operation)
        path.write_bytes(_graph(model, stage, operation, weights[stage]))
        fill_weights(path, weights[stage])

    bundle = replace(bundle, config=bundle.config | extra_config, files=_digests(folder))
    bundle.write_manifest()


def _graph(model: Model, stage: str, operation: str, weights: Weights) -> bytes:
    loader = loader_of(model.family)
    shipped = loader.shipped_graph(model.config, stage, operation)
    if shipped:
        return shipped.read_bytes()
    return graph_bytes(loader.graph_config(model.config, stage), stage, operation, weights)


def _digests(folder: Path) -> dict[str, str]:
    paths = sorted(folder.iterdir())
    with ThreadPoolExecutor() as threads:
        digests = threads.map(digest, paths)
    return {path.name: sha256 for path, sha256 in zip(paths, digests, strict=True)}


def _with_voices(base_key: Any, open_base: Callable[[], Bundle], voices: list[Voice]) -> Bundle:
    """The base bundle with these voices in place of any that it has.

    Opening the base hashes all its weights, so that is left until it is known to be needed.
    """
    licences = {voice.name: voice.licence for voice in voices if voice.licence}

    def write(folder: Path) -> None:
        base = open_base()
        files = _link_all_but_voices(base, folder)
        for index, voice in enumerate(voices):
            path = folder / VOICE_FILE.format(index)
            path.write_bytes(_voice_bytes(voice, base))
            files[path.name] = digest(path)

        names = [voice.name for voice in voices]
        config = base.config | {"licences": licences}
        replace(base, folder=folder, voices=names, config=config, files=files).write_manifest()

    identities = [(voice.name, voice.sha256) for voice in voices]
    return _cached([base_key, EXPORTER_VERSION, licences, identities], write)


def _link_all_but_voices(base: Bundle, folder: Path) -> dict[str, str]:
    """Returns the SHA-256 of each file that the folder now has."""
    voice_files = {VOICE_FILE.format(index) for index in range(len(base.voices))}

    files = {}
    for name, sha256 in base.files.items():
        if name in voice_files:
            continue
        try:
            os.link(base.folder / name, folder / name)
        except OSError:  # The base may be on another disk, or on one that has no links.
            shutil.copyfile(base.folder / name, folder / name)
        files[name] = sha256
    return files


def _voice_bytes(voice: Voice, base: Bundle) -> bytes:
    try:
        tensors = voice.make(base)
    except InvalidError as error:
        raise BundleError(*error.args) from None

    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return safetensors.numpy.save(contiguous)
