"""What each of our Triton models does first: it reads its settings and opens its bundle."""

import json
import locale
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tritone.wire import MODEL
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes.hardware import choose, why_on_cpu
from tritone_backend.settings import Settings

_UTF8_LOCALES = ("C.UTF-8", "en_US.UTF-8")


class Deployment(NamedTuple):
    """What a model is to serve, and how."""

    bundle: Bundle
    settings: Settings
    prefix: str  # what our models' names start with in this repository


def load(args: dict[str, str], stateful: bool = True) -> Deployment:
    """Reads the arguments of `initialize`, and raises for a configuration that cannot work.

    A `stateful` model keeps a row of state for each stream.
    """
    default_to_utf8()
    _check_numpy()

    name = args["model_name"]
    config = json.loads(args["model_config"])
    if stateful:
        _check_state_is_safe(name, config)

    parameters = {key: value["string_value"] for key, value in config.get("parameters", {}).items()}
    prefix = parameters.get("prefix", "")
    asked = Settings.read(parameters)
    settings = choose(asked)

    notice = why_on_cpu(asked)
    if notice and name == prefix + MODEL:  # one model says it for all of them
        print(f"tritone: {notice}", file=sys.stderr, flush=True)

    model_folder = args["model_repository"]  # Despite its name, it is the model's own folder.
    if settings.lexicon:
        settings = replace(settings, lexicon=str(_find(settings.lexicon, model_folder)))
    return Deployment(Bundle.open(_find(settings.bundle, model_folder)), settings, prefix)


def _find(path: str, model_folder: str) -> Path:
    """A relative path starts in the model's folder, or else where Triton was started."""
    beside_model = Path(model_folder, path)
    return beside_model if beside_model.exists() else Path(path)


def default_to_utf8() -> None:
    """Makes UTF-8 the encoding of text files, where the system has a locale for it.

    Triton's stub starts Python in the ASCII locale, whatever the environment says. torch's compiler
    then fails to read its own templates.
    """
    for name in _UTF8_LOCALES:
        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, name)
            return


def _check_numpy() -> None:
    if not np.__version__.startswith("1."):
        raise RuntimeError(
            f"Triton can send empty tensors with numpy {np.__version__}: install 'numpy<2'"
        )


def _check_state_is_safe(name: str, config: dict[str, Any]) -> None:
    """Raises for a config.pbtxt under which some calls would miss the streams' state."""
    instances = 0
    for group in config.get("instance_group", []):
        devices = max(len(group.get("gpus", [])), 1)
        instances += group.get("count", 1) * devices
    if instances > 1:
        raise ValueError(
            f"{name} keeps its streams' state in one process, "
            f"but instance_group asks for {instances}"
        )

    if config.get("response_cache", {}).get("enable"):
        raise ValueError(
            f"{name} keeps its streams' state, "
            "which an answer from response_cache would not advance"
        )
