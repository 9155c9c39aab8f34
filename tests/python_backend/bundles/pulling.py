"""Bundles of random bytes, and pulls of them in other processes."""

import os
import random
import subprocess
from pathlib import Path

from helpers.support import TRITONE
from tritone_backend.bundles.manifest import STAGES, Bundle, digest

_BLOCK_BYTES = 1 << 24


def random_bundle(folder, sizes, seeds=(1, 2, 3)):
    """It takes a size and a seed for each stage's weights. It can be delivered, but not run."""
    folder.mkdir(parents=True)
    for stage, size, seed in zip(STAGES, sizes, seeds, strict=True):
        (folder / f"{stage}.step.onnx").write_text(stage)
        _write_random_file(folder / f"{stage}.step.weights", size, seed)

    bundle = Bundle(
        folder,
        family="dsm",
        sample_rate=24_000,
        frame_samples=1920,
        lookahead_frames=0,
        voices=["default"],
        stages={stage: {"step": f"{stage}.step.onnx"} for stage in STAGES},
        config={},
        files={path.name: digest(path) for path in sorted(folder.iterdir())},
    )
    bundle.write_manifest()
    return bundle


def start_pull(url, home, **variables):
    """Starts `tritone pull` on the node whose TRITONE_HOME is `home`."""
    return subprocess.Popen(
        [TRITONE, "pull", url],
        env={**os.environ, "TRITONE_HOME": str(home), **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish_pull(process):
    """The folder that a pull printed. It must have had nothing to warn of."""
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert err == ""
    return Path(out.strip())


def verified_sha256(folder):
    return Bundle.open(folder).verify().sha256


def forget_the_users_settings(remove):
    """Removes each variable that could point at a real bucket, cache or proxy."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "TRITONE_")) or name.lower().endswith("_proxy"):
            remove(name)


def _write_random_file(path, size, seed):
    source = random.Random(seed)
    with path.open("wb") as file:
        for start in range(0, size, _BLOCK_BYTES):
            file.write(source.randbytes(min(size - start, _BLOCK_BYTES)))
