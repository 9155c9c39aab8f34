"""Compiles the TensorRT engines that a server will need and the cache lacks, before Triton starts.

The launcher runs this in a process of its own, with the settings in its environment, so that the
launcher itself takes no CUDA context.
"""

import gc
import sys
import time
from pathlib import Path

from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.runtimes import load_stage
from tritone_backend.settings import Settings

from . import driver
from .precision import stage_precision
from .tensorrt_cache import stage_engine_paths


def precompile(bundle: Bundle, settings: Settings) -> None:
    """Compiles one stage at a time, and says how far it has come."""
    gpu = driver.gpu_at(settings.device)
    missing = [
        stage
        for stage in bundle.speaking_stages
        if not _has_engines(bundle, stage, settings.slots, gpu)
    ]

    for number, stage in enumerate(missing, 1):
        progress = f"{number} of {len(missing)}"
        _say(f"compiling the {stage} stage for the {gpu.name} ({progress}). This can take minutes")

        started = time.monotonic()
        load_stage(bundle, stage, settings)  # loading compiles, checks and stores the engines
        gc.collect()  # the stage's weights and state must go before the next builder starts
        elapsed_s = time.monotonic() - started
        _say(f"the {stage} stage is compiled, and agrees with eager torch ({elapsed_s:.0f} s)")


def _has_engines(bundle: Bundle, stage: str, slots: int, gpu: driver.Gpu) -> bool:
    precision = stage_precision(bundle, stage, gpu.capability)
    paths = stage_engine_paths(bundle, stage, slots, gpu.name, precision)
    return all(path.exists() for path in paths.values())


def _say(news: str) -> None:
    print(f"tritone: {news}", file=sys.stderr, flush=True)


def main() -> None:
    settings = Settings.read({})
    try:
        precompile(Bundle.open(Path(settings.bundle)), settings)
    except BundleError as error:
        sys.exit(f"tritone: {error}")


if __name__ == "__main__":
    main()
