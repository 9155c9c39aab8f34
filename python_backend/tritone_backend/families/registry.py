"""The families that this version can run, by the name in a bundle's manifest."""

import pkgutil
from functools import partial

from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.settings import Settings
from tritone_backend.stages import Int8Plan
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.starts import VoiceStarts

from .family import Family
from .protocols import Driver

# A family's module is imported when a bundle first needs it.
# The names are written into manifests and stored voices, so they never change.
_FAMILIES: dict[str, type[Family] | str] = {
    "dsm": "tritone_backend.families.dsm.family:BuiltinFamily",
    "kokoro": "tritone_backend.families.kokoro.family:KokoroFamily",
    "kyutai": "tritone_backend.families.dsm.family:KyutaiFamily",
    "pocket": "tritone_backend.families.pocket.family:PocketFamily",
    "qwen": "tritone_backend.families.qwen.family:QwenFamily",
}


def register(name: str, family: type[Family] | str) -> None:
    """Adds a family to this process, as its class or as a "module:Class" to import when needed."""
    if name in _FAMILIES and _FAMILIES[name] != family:
        raise ValueError(f"there is a family named {name!r} already")
    _FAMILIES[name] = family


def family_of(bundle: Bundle) -> Family:
    """The bundle's family. Raises BundleError if none has been registered under its name."""
    if bundle.family not in _FAMILIES:
        raise BundleError(
            f"{bundle.folder} is of the family {bundle.family!r}, which this version cannot run"
        )

    entry = _FAMILIES[bundle.family]
    family_class = pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
    return family_class(bundle)


def load_driver(voices: Voices) -> Driver:
    family = family_of(voices.bundle)
    family.require_stages(family.stages)
    return family.driver(voices)


def voice_starts(bundle: Bundle, stage: str) -> VoiceStarts:
    """What this stage needs in order to start its rows from the model's voices."""
    family = family_of(bundle)
    return VoiceStarts(
        state_for=partial(family.start_state, stage, Voices(bundle)),
        needs_prefill=stage in family.needs_prefill,
    )


def int8_plan(settings: Settings, bundle: Bundle, stage: str) -> Int8Plan | None:
    """How the stage is quantised on a CPU, or None if it stays in float32."""
    if settings.float32:
        return None
    return family_of(bundle).int8_plans.get(stage)


def has_fixed_voice(bundle: Bundle) -> bool:
    """Whether the model's one voice is in its weights, so that a bundle can be given no other.

    An unknown family is no error here, because such a bundle can still be copied and pushed.
    """
    return bundle.family in _FAMILIES and family_of(bundle).has_fixed_voice
