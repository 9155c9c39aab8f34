"""Makes the estimator for a checkpoint of Kokoro, and writes it into the checkpoint's folder.

    python -m tritone_build.recipe.kokoro CHECKPOINT_FOLDER WORK_FOLDER

The folder needs the published voices in `voices/`. A run that is stopped goes on from WORK_FOLDER.
"""

import multiprocessing
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from safetensors.numpy import save_file

from tritone_backend.cores import cores
from tritone_build.checkpoints.kokoro import ESTIMATOR

from .fit import fit, read_measurements
from .measure import measure_into

_PASSAGES = 2200


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("work", type=Path)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)

    workers = cores()
    shares = [range(first, _PASSAGES, workers) for first in range(workers)]
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as processes:
        list(processes.map(partial(measure_into, args.work, args.checkpoint), shares))

    save_file(fit(read_measurements(args.work)), args.checkpoint / ESTIMATOR)


if __name__ == "__main__":
    main()
