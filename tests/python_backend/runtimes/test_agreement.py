"""The comparison that a newly compiled engine must pass. Here a torch stage plays the engine."""

from functools import cache

import numpy as np
import pytest
import torch

from tritone_backend.bundles.manifest import BundleError
from tritone_backend.runtimes.gpu.agreement import require_agreement
from tritone_backend.runtimes.gpu.precision import FIRST_WITH_BFLOAT16, stage_precision
from tritone_backend.runtimes.gpu.torch import TorchStage

SLOTS = 3


def as_on_a_gpu(bundle, name):
    precision = stage_precision(bundle, name, FIRST_WITH_BFLOAT16)
    return TorchStage(bundle, name, SLOTS, "cpu", precision=precision)


@pytest.fixture(scope="module")
def shared_stage(any_bundle):
    """Loads each stage once. Every trial starts from fresh rows, so tests can share it."""
    return cache(lambda name: as_on_a_gpu(any_bundle, name))


def test_half_precision_agrees(shared_stage, stage_name):
    require_agreement(shared_stage(stage_name))


def test_a_fault_in_one_row_of_one_batch_size_is_refused(shared_stage, stage_name, monkeypatch):
    stage = shared_stage(stage_name)
    run_correctly = stage.run

    def run_with_the_third_row_shifted(operation, inputs, slots):
        outputs = run_correctly(operation, inputs, slots)
        if len(slots) == 3:
            for array in outputs.values():
                # A frame of the built-in voice can be one code throughout, so the rows shift too.
                array[2] = np.roll(array[1], 1, axis=-1)
        return outputs

    monkeypatch.setattr(stage, "run", run_with_the_third_row_shifted)
    with pytest.raises(
        BundleError, match=rf"the compiled {stage_name} stage does not compute .* at 3x"
    ):
        require_agreement(stage)


def test_attention_that_forgets_its_cache_is_refused(tiny_custom, monkeypatch):
    stage = as_on_a_gpu(tiny_custom.bundle, "temporal")
    run_correctly = stage.run

    def run_with_empty_caches(operation, inputs, slots):
        for name in stage.pool.keys() - {"position"}:
            stage.pool[name].zero_()
        return run_correctly(operation, inputs, slots)

    monkeypatch.setattr(stage, "run", run_with_empty_caches)
    with pytest.raises(BundleError, match="dB"):
        require_agreement(stage)


def test_nan_is_refused(tiny_custom):
    stage = as_on_a_gpu(tiny_custom.bundle, "temporal")
    stage.network.model.norm.weight[0] = torch.nan
    with pytest.raises(BundleError, match="nan"):
        require_agreement(stage)
