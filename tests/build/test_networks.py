"""The networks and their graphs, on a tiny random model with every feature of Kyutai's 1.6B."""

import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

from support import ROOT
from tritone_backend.runtimes.onnx import OnnxStage
from tritone_build.bundler import fill_weights
from tritone_build.checkpoint import BUILTIN
from tritone_build.export import dsm_graphs, export_graphs
from tritone_build.networks.dsm import Dsm, DsmConfig
from tritone_build.networks.layers import sample

SHARED = ROOT.parent / "shared" / "checkpoints"
ROWS = np.array([1, 3])  # with a frozen row between them
TINY = DsmConfig(
    card=40,
    n_q=4,
    dep_q=4,
    text_card=30,
    dim=48,
    num_heads=3,
    num_layers=2,
    hidden_scale=4.125,
    context=5,
    max_period=10_000,
    depformer_dim=32,
    depformer_num_heads=2,
    depformer_num_layers=2,
    depformer_dim_feedforward=96,
    depformer_weights_per_step_schedule=[0, 1, 2, 2],
    depformer_low_rank_embeddings=8,
    cross_attention=True,
    conditioners={
        "speaker_wavs": {"type": "tensor", "tensor": {"dim": 12}},
        "cfg": {"type": "lut", "lut": {"n_bins": 7, "dim": 6}},
    },
    fuser={"cross_attention_pos_emb": True, "cross_attention_pos_emb_scale": 1, "sum": ["cfg"]},
)


def arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def assert_steps_match(model, bundle, temporal, state):
    """Feeds torch and ONNX Runtime the same random ids for two streams, until the window has wrapped."""
    c, depth = model.config, OnnxStage(bundle, "depth", 4)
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
        fresh = np.full(2, int(step == 0 and not c.cross_attention))
        found = temporal("step", arrays(inputs) | {"rows": ROWS, "fresh": fresh})
        np.testing.assert_allclose(found["hidden"], expected["hidden"], atol=2e-4)
        assert found["text"].tolist() == expected["text"].tolist()

        inputs = {name: expected[name] for name in ("hidden", "text")}
        inputs |= {"temperature": torch.tensor([[0.0], [0.8]]), "uniform": torch.rand(2, c.dep_q)}
        expected = model.depth(inputs)
        assert depth("step", arrays(inputs))["codes"].tolist() == expected["codes"].tolist()
        np.testing.assert_allclose(with_logits.run(["logits"], arrays(inputs))[0], expected["logits"], atol=1e-3)


@torch.no_grad()
def test_onnx_equals_torch_for_the_built_in_voice(bundle):
    torch.manual_seed(0)
    model = Dsm.load(BUILTIN)
    assert_steps_match(model, bundle, OnnxStage(bundle, "temporal", 4), model.state(2))


@torch.no_grad()
def test_onnx_equals_torch_with_voices_conditions_and_weight_sets(bundle, tmp_path):
    torch.manual_seed(0)
    model = Dsm(TINY)
    for parameter in model.parameters():  # so that no gain is 1 and no bias 0
        parameter.add_(0.1 * torch.randn_like(parameter))
    export_graphs(list(dsm_graphs(model)), tmp_path)
    for graph in tmp_path.glob("*.onnx"):
        fill_weights(graph, {name: tensor.numpy for name, tensor in model.state_dict().items()})
    stages = bundle.stages | {"temporal": {name: f"temporal.{name}.onnx" for name in ("prefill", "step")}}
    tiny = replace(bundle, folder=tmp_path, stages=stages)

    voice = {"cfg": torch.tensor([[2], [5]]), "speaker_wavs": torch.randn(2, 625, 12)}
    voice["speaker_mask"] = (torch.arange(625) < torch.tensor([[125], [250]])).long()
    temporal = OnnxStage(tiny, "temporal", 4)
    temporal("prefill", arrays(voice) | {"rows": ROWS, "fresh": np.ones(2, np.int64)})
    assert_steps_match(model, tiny, temporal, model.state(2) | model.prefill(voice))


def test_sampling_follows_the_tempered_top_k_distribution():
    logits = torch.tensor([0.1, 0.4, 0.05, 0.2, 0.25]).log().expand(1000, 5) / 2
    drawn = sample(logits, torch.tensor(0.5), 3, (torch.arange(1000)[:, None] + 0.5) / 1000)
    assert (drawn.flatten().bincount() / 1000).tolist() == pytest.approx([0, 8 / 17, 0, 4 / 17, 5 / 17], abs=0.002)


def test_a_config_that_is_not_implemented_is_refused():
    with pytest.raises(ValueError, match="norm = 'layer_norm'"):
        DsmConfig.parse(vars(TINY) | {"norm": "layer_norm"})


@pytest.mark.skipif(not SHARED.is_dir(), reason="the published configs and tensor lists are not beside the checkout")
@pytest.mark.parametrize("name", ["kyutai-tts-1.6b-en_fr", "kyutai-tts-0.75b-en-public"])
def test_the_modules_hold_exactly_the_published_tensors(name):
    with torch.device("meta"):
        model = Dsm(DsmConfig.parse(json.loads((SHARED / name / "config.json").read_bytes())))
    published = json.loads((SHARED / "tensors" / f"{name}.json").read_bytes())["tensors"]
    assert {n: list(t.shape) for n, t in model.state_dict().items()} == {n: t["shape"] for n, t in published.items()}
