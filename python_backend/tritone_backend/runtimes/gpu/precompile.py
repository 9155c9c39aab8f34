"""Compiles the engines that a server will need and the cache lacks, a stage at a time, before Triton starts.

It runs in a process of its own, with the settings in its environment, so that the launcher takes no CUDA context.
"""

import gc
import sys
import time
from pathlib import Path

from tritone_backend.bundles.manifest import STAGES, Bundle, BundleError
from tritone_backend.runtimes import hardware, load_stage
from tritone_backend.settings import Settings

from . import driver
from .tensorrt_cache import stage_entries


def precompile(bundle: Bundle, settings: Settings) -> None:
    gpu = driver.gpu_at(settings.device)

    def is_missing(stage: str) -> bool:
        entries = stage_entries(
            bundle, stage, settings.slots, gpu.name, hardware.precision(stage, gpu.capability)
        )
        return not all(path.exists() for path in entries.values())

    missing = list(filter(is_missing, STAGES))
    for number, stage in enumerate(missing, 1):
        _say(
            f"compiling the {stage} stage for the {gpu.name} ({number} of {len(missing)}). This can take minutes"
        )
        started = time.monotonic()
        load_stage(bundle, stage, settings)
        gc.collect()  # its weights and state must go before the next builder starts
        _say(
            f"the {stage} stage is compiled, and agrees with eager torch ({time.monotonic() - started:.0f} s)"
        )


def _say(news: str) -> None:
    print(f"tritone: {news}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    settings = Settings.read({})
    try:
        precompile(Bundle.open(Path(settings.bundle)), settings)
    except BundleError as error:
        sys.exit(f"tritone: {error}")
