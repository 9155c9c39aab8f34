"""The comparison that a newly compiled engine must pass. Here a torch stage plays the engine."""

import numpy as np
import pytest
import torch

from tritone_backend.bundles.manifest import STAGES, BundleError
from tritone_backend.runtimes.gpu.agreement import require_agreement
from tritone_backend.runtimes.gpu.torch import TorchStage


def in_half_precision(bundle, name):
    return TorchStage(
        bundle, name, 3, "cpu", precision="float32" if name == "codec" else "bfloat16"
    )


@pytest.mark.parametrize("name", STAGES)
def test_half_precision_agrees(any_bundle, name):
    require_agreement(in_half_precision(any_bundle, name))


@pytest.mark.parametrize("name", STAGES)
def test_a_fault_in_one_row_of_one_shape_is_refused(any_bundle, name, monkeypatch):
    def run(operation, inputs, slots):
        outputs = right(operation, inputs, slots)
        if len(slots) == 3:
            for array in outputs.values():
                array[2] = np.roll(array[2], 1, -1)
        return outputs

    stage = in_half_precision(any_bundle, name)
    right = stage.run
    monkeypatch.setattr(stage, "run", run)
    with pytest.raises(BundleError, match=rf"the compiled {name} stage does not compute .* at 3x"):
        require_agreement(stage)


def test_attention_that_forgets_its_cache_is_refused(tiny_custom, monkeypatch):
    def run(operation, inputs, slots):
        for name in stage.pool.keys() - {"position"}:
            stage.pool[name].zero_()
        return right(operation, inputs, slots)

    stage = in_half_precision(tiny_custom.bundle, "temporal")
    right = stage.run
    monkeypatch.setattr(stage, "run", run)
    with pytest.raises(BundleError, match="dB"):
        require_agreement(stage)


def test_nan_is_refused(tiny_custom):
    stage = in_half_precision(tiny_custom.bundle, "temporal")
    stage.network.model.norm.weight[0] = torch.nan
    with pytest.raises(BundleError, match="nan"):
        require_agreement(stage)
