"""The built-in voice's transformers against their graphs.

test_kyutai.py covers the features of DSM that this voice lacks.
"""

import numpy as np
import onnxruntime
import pytest
import torch

from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_build.checkpoints.dsm import BUILTIN
from tritone_build.networks.dsm import Dsm
from tritone_build.networks.dsm_config import DsmConfig
from tritone_build.networks.sampling import sample

ROWS = np.array([1, 3])  # There is a frozen row between them.


def as_arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def random_temporal_inputs(config):
    packed_text_ids = (config.text_card + 1) ** 2
    return {
        "last_text": torch.randint(-1, packed_text_ids, (2, 1)),
        "last_codes": torch.randint(-1, config.card + 1, (2, config.n_q)),
        "text_choices": torch.randint(packed_text_ids, (2, 2)),
        "text_temperature": torch.ones(2, 1),
        "text_uniform": torch.rand(2, 1),
    }


@torch.no_grad()
def test_onnx_equals_torch_for_the_built_in_voice(bundle):
    """Feeds both the same random ids for two streams, until the window has wrapped."""
    torch.manual_seed(0)
    model = Dsm.load(BUILTIN)
    temporal = OnnxStage(bundle, "temporal", 4)
    depth = OnnxStage(bundle, "depth", 4)
    depth_with_logits = onnxruntime.InferenceSession(bundle.graph("depth"))

    state = model.state(2)
    for step in range(2 * model.config.context + 2):
        inputs = random_temporal_inputs(model.config)
        expected = model.temporal(inputs | state)
        state = {name: expected[name] for name in state}

        rows = {"rows": ROWS, "fresh": np.full(2, int(step == 0))}
        found = temporal("step", as_arrays(inputs) | rows)
        np.testing.assert_allclose(found["hidden"], expected["hidden"], atol=2e-4)
        assert found["text"].tolist() == expected["text"].tolist()

        inputs = {
            "hidden": expected["hidden"],
            "text": expected["text"],
            "temperature": torch.tensor([[0.0], [0.8]]),
            "uniform": torch.rand(2, model.config.dep_q),
        }
        expected = model.depth(inputs)
        assert depth("step", as_arrays(inputs))["codes"].tolist() == expected["codes"].tolist()
        (logits,) = depth_with_logits.run(["logits"], as_arrays(inputs))
        np.testing.assert_allclose(logits, expected["logits"], atol=1e-3)


def test_sampling_follows_the_tempered_top_k_distribution():
    draws = 1000
    temperature = torch.tensor(0.5)
    logits = torch.tensor([0.1, 0.4, 0.05, 0.2, 0.25]).log() * temperature
    evenly_spread = (torch.arange(draws)[:, None] + 0.5) / draws

    drawn = sample(logits.expand(draws, 5), temperature, top_k=3, uniform=evenly_spread)
    shares = drawn.flatten().bincount() / draws
    assert shares.tolist() == pytest.approx([0, 8 / 17, 0, 4 / 17, 5 / 17], abs=0.002)


def test_a_config_that_is_not_implemented_is_refused(bundle):
    with pytest.raises(ValueError, match="norm = 'layer_norm'"):
        DsmConfig.parse(bundle.config | {"norm": "layer_norm"})
