"""What each of our Triton models does first: reads its settings, and refuses those that cannot work."""

import json
import locale
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from tritone.wire import MODEL
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes.hardware import choose, why_on_cpu
from tritone_backend.settings import Settings

_UTF8_LOCALES = "C.UTF-8", "en_US.UTF-8"


def load(args: dict[str, str], stateful: bool = True) -> tuple[Bundle, Settings, str]:
    """From the arguments of `initialize`. The last result is what our models' names start with."""
    default_to_utf8()
    if not np.__version__.startswith("1."):
        raise RuntimeError(
            f"Triton can send empty tensors with numpy {np.__version__}: install 'numpy<2'"
        )
    config, name = json.loads(args["model_config"]), args["model_name"]
    groups = config.get("instance_group", [])
    instances = sum(group.get("count", 1) * max(len(group.get("gpus", [])), 1) for group in groups)
    if stateful and instances > 1:
        raise ValueError(
            f"{name} keeps its streams' state in one process, but instance_group asks for {instances}"
        )
    if stateful and config.get("response_cache", {}).get("enable"):
        raise ValueError(
            f"{name} keeps its streams' state, which an answer from response_cache would not advance"
        )
    parameters = {key: value["string_value"] for key, value in config.get("parameters", {}).items()}
    prefix = parameters.get("prefix", "")
    asked = Settings.read(parameters)
    settings = choose(asked)
    notice = why_on_cpu(asked)
    if notice and name == prefix + MODEL:  # one model says it for all
        print(f"tritone: {notice}", file=sys.stderr, flush=True)
    beside = Path(args["model_repository"], settings.bundle)  # this is the model's own folder
    bundle = Bundle.open(beside if beside.is_dir() else Path(settings.bundle))
    return bundle, settings, prefix


def default_to_utf8() -> None:
    """Makes UTF-8 the encoding of text files, where the system has a locale for it.

    Triton's stub starts Python in the ASCII locale, whatever the environment says. torch's compiler then fails to
    read its own templates.
    """
    for name in _UTF8_LOCALES:
        with suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, name)
            return
