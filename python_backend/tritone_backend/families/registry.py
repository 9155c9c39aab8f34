"""The families that this version can run, by the name in a bundle's manifest."""

import importlib

from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.settings import Settings
from tritone_backend.stages import Int8Plan
from tritone_backend.voices.store import Voices

from .protocols import Driver

_FAMILIES = {
    "dsm": (".dsm.family", "DsmDriver"),
    "kyutai": (".dsm.family", "DsmDriver"),
    "pocket": (".pocket.family", "PocketDriver"),
    "qwen": (".qwen.family", "QwenDriver"),
}
_INT8 = {
    "dsm": {"codec": Int8Plan("call")},
    "pocket": {
        "temporal": Int8Plan("rows"),
        "depth": Int8Plan("blocks"),
        "codec": Int8Plan("rows", "transformer"),
    },
    "qwen": {"temporal": Int8Plan("blocks"), "depth": Int8Plan("blocks")},
}


def load_driver(voices: Voices) -> Driver:
    bundle = voices.bundle
    if bundle.family not in _FAMILIES:
        raise BundleError(
            f"{bundle.folder} is of the family {bundle.family!r}, which this version cannot run"
        )
    module, name = _FAMILIES[bundle.family]
    return getattr(importlib.import_module(module, __package__), name)(voices)


def int8_plan(settings: Settings, bundle: Bundle, stage: str) -> Int8Plan | None:
    exact = settings.float32 or (bundle.family == "dsm" and settings.profile != "throughput")
    return None if exact else _INT8.get(bundle.family, {}).get(stage)


def has_fixed_voice(bundle: Bundle) -> bool:
    """Whether the model's one voice is in its weights, so that a bundle can be given no other."""
    return bundle.family == "dsm"
