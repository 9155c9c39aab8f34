"""The built-in voice's transformers against their graphs. `test_kyutai.py` has the features that they lack."""

import numpy as np
import onnxruntime
import pytest
import torch

from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_build.checkpoints.dsm import BUILTIN
from tritone_build.networks.dsm import Dsm, DsmConfig
from tritone_build.networks.layers import sample

ROWS = np.array([1, 3])  # with a frozen row between them


def arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


@torch.no_grad()
def test_onnx_equals_torch_for_the_built_in_voice(bundle):
    """Feeds both the same random ids for two streams, until the window has wrapped."""
    torch.manual_seed(0)
    model, temporal, depth = (
        Dsm.load(BUILTIN),
        OnnxStage(bundle, "temporal", 4),
        OnnxStage(bundle, "depth", 4),
    )
    c, state = model.config, model.state(2)
    with_logits = onnxruntime.InferenceSession(bundle.folder / "depth.step.onnx")
    for step in range(2 * c.context + 2):
        inputs = {
            "last_text": torch.randint(-1, (c.text_card + 1) ** 2, (2, 1)),
            "last_codes": torch.randint(-1, c.card + 1, (2, c.n_q)),
            "text_choices": torch.randint((c.text_card + 1) ** 2, (2, 2)),
            "text_temperature": torch.ones(2, 1),
            "text_uniform": torch.rand(2, 1),
        }
        expected = model.temporal(inputs | state)
        state |= {name: expected[name] for name in state if name in expected}
        fresh = np.full(2, int(step == 0))
        found = temporal("step", arrays(inputs) | {"rows": ROWS, "fresh": fresh})
        np.testing.assert_allclose(found["hidden"], expected["hidden"], atol=2e-4)
        assert found["text"].tolist() == expected["text"].tolist()

        inputs = {name: expected[name] for name in ("hidden", "text")}
        inputs |= {"temperature": torch.tensor([[0.0], [0.8]]), "uniform": torch.rand(2, c.dep_q)}
        expected = model.depth(inputs)
        assert depth("step", arrays(inputs))["codes"].tolist() == expected["codes"].tolist()
        np.testing.assert_allclose(
            with_logits.run(["logits"], arrays(inputs))[0], expected["logits"], atol=1e-3
        )


def test_sampling_follows_the_tempered_top_k_distribution():
    logits = torch.tensor([0.1, 0.4, 0.05, 0.2, 0.25]).log().expand(1000, 5) / 2
    drawn = sample(logits, torch.tensor(0.5), 3, (torch.arange(1000)[:, None] + 0.5) / 1000)
    assert (drawn.flatten().bincount() / 1000).tolist() == pytest.approx(
        [0, 8 / 17, 0, 4 / 17, 5 / 17], abs=0.002
    )


def test_a_config_that_is_not_implemented_is_refused(bundle):
    with pytest.raises(ValueError, match="norm = 'layer_norm'"):
        DsmConfig.parse(bundle.config | {"norm": "layer_norm"})
