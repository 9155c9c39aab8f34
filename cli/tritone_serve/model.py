"""From a model's name to its bundle, and to the settings that it runs with on this machine."""

import sys
from dataclasses import replace

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.registry import has_fixed_voice
from tritone_backend.runtimes.gpu import driver
from tritone_backend.runtimes.gpu.memory import slots_within
from tritone_backend.runtimes.hardware import choose, why_on_cpu
from tritone_backend.settings import Settings
from tritone_backend.voices.names import find_name
from tritone_build.bundler import build

from .config import ConfigError, GpuBudget, ModelConfig

_MAX_GPU_GIGABYTES = 1e6


def build_bundle(model: ModelConfig) -> Bundle:
    """The model's bundle, from the cache if it is there."""
    bundle = build(model.source, codebooks=model.codebooks, voices=model.voices)
    if not has_fixed_voice(bundle):
        return bundle

    for voice in model.voices:
        if not find_name(voice, bundle.voices):
            known = ", ".join(bundle.voices)
            raise ConfigError(f"this model cannot take the voice {voice!r}: its voices are {known}")
    return bundle


def choose_hardware(asked: Settings) -> Settings:
    """Fills in the runtime and the device, and tells the user if a GPU is left unused."""
    try:
        settings = choose(asked)
    except ValueError as error:
        raise ConfigError(error) from None

    notice = why_on_cpu(asked)
    if notice:
        print(f"tritone: {notice}", file=sys.stderr)
    return settings


def check_gpu_budget(budget: GpuBudget, settings: Settings) -> None:
    if not (settings.on_gpu and 0 < budget.gigabytes < _MAX_GPU_GIGABYTES):
        raise ConfigError("--gpu-memory takes a number of gigabytes over 0, and needs a GPU")


def fit_slots(budget: GpuBudget, bundle: Bundle, settings: Settings) -> Settings:
    """The settings, with a number of slots that fits in the budget."""
    gpu = driver.gpu_at(settings.device)
    try:
        most = slots_within(bundle, budget.gigabytes * 1e9, gpu.capability)
    except ValueError as error:
        raise ConfigError(error) from None

    slots = budget.slots or most
    if slots > most:
        raise ConfigError(
            f"only {most} slots of this model fit in {budget.gigabytes:g} GB, not {slots}"
        )
    return replace(settings, slots=slots)
