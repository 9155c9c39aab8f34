"""The weights for `bench --model`: the real ones, or random ones if the hub is out of reach."""

import json
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tritone_backend.bundles.cache import entry, making
from tritone_backend.bundles.manifest import BundleError
from tritone_bench.random_models import published, random_checkpoints
from tritone_bench.random_models.stand_in_configs import pocket_forced_length
from tritone_build.checkpoints import pocket, pocket_published
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_loadtest.errors import MeasurementError

from . import reference_packages

# This is 4 s, about what the benchmark's sentences take.
_FORCED_FRAMES = 50
_QWEN_HUB_ID = re.compile(r"Qwen/Qwen3-TTS-12Hz-(\d)\.(\d)B-CustomVoice")


class FoundWeights(NamedTuple):
    """A checkpoint that can be read here."""

    model: str  # Its hub id, or its folder.
    description: str  # What its weights are, for the report.


def find_weights(model: str) -> FoundWeights:
    try:
        find_checkpoint(model)
    except BundleError as error:
        if "could not download" not in str(error):
            raise
        print(f"tritone: {error}", file=sys.stderr)
        print("tritone: going on with random weights of the same shapes", file=sys.stderr)
        description = f"RANDOM, with a forced length of {_FORCED_FRAMES} frames"
        return FoundWeights(str(random_checkpoint(model)), description)

    description = "those of this folder" if Path(model).is_dir() else "published"
    return FoundWeights(model, description)


def random_checkpoint(hub_id: str) -> Path:
    """The folder of a full-size checkpoint of Pocket TTS or Qwen3-TTS CustomVoice."""
    pocket_id = pocket.HUB_ID.fullmatch(hub_id)
    if pocket_id:
        language = pocket_id[2] or "english"
        config_name = pocket_published.MODELS[language].folder or language
        changes = pocket_forced_length(_FORCED_FRAMES)
        return _cached(random_checkpoints.write_pocket, config_name, changes)

    qwen_id = _QWEN_HUB_ID.fullmatch(hub_id)
    if qwen_id:
        configs = published.qwen_configs(f"{qwen_id[1]}b{qwen_id[2]}", "custom_voice")
        configs["model"]["muted_frames"] = 1  # Real weights leave the first frame silent.
        configs["generation"] = {"max_new_tokens": _FORCED_FRAMES + 1}
        never_ending = 0
        return _cached(random_checkpoints.write_qwen, configs, never_ending)

    raise MeasurementError(
        f"{hub_id} could not be downloaded, and has no stand-in with random weights"
    )


def _cached(write: Callable[..., None], *arguments: Any) -> Path:
    """Calls `write(folder, *arguments)`, unless the cache has its result."""
    folder = entry("random", json.dumps(arguments))
    with making(folder) as unfinished:
        if not folder.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            with reference_packages.process() as process:
                process.submit(write, unfinished, *arguments).result()
            unfinished.rename(folder)
    return folder
