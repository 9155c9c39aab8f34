"""Each stage on the GPU, in each runtime, compared with its eager float32 network."""

import numpy as np
import pytest
import torch

from helpers.stage_checks import HUB_IDS, busy_calls, outputs
from helpers.support import decibels
from tritone_backend.runtimes.gpu.tf32 import true_float32
from tritone_backend.runtimes.gpu.torch import TorchStage, load_network
from tritone_backend.runtimes.hardware import has_tensorrt
from tritone_bench.gpu_check.stage_checks import plain_launches

SLOTS = 32
GPU = "cuda:0"
TEMPERATURE = 0.6
AUDIO_CODES = 2048  # the logits after these are of banned tokens

pytestmark = [
    pytest.mark.parametrize("runtime", ["tensorrt", "torch", "fused"]),
    pytest.mark.parametrize("model", ["builtin", *HUB_IDS]),
]


def load(runtime, bundle, name):
    if runtime != "tensorrt":
        torch.compiler.reset()
        return TorchStage(bundle, name, SLOTS, GPU, fused=runtime == "fused")

    if not has_tensorrt():
        pytest.skip("TensorRT is not installed")
    from tritone_backend.runtimes.gpu.tensorrt import TensorRtStage

    return TensorRtStage(bundle, name, SLOTS, GPU)


def graphed_outputs(runtime, bundle, name, calls):
    """Also checks that every launch is a CUDA graph, and that plain launches give the same."""
    stage = load(runtime, bundle, name)
    captured, launches = stage.graph_counts()
    assert captured == launches

    stage.rows.forget_moves()
    graphed = outputs(stage, calls)

    stage.rows.forget_moves()  # so that each call takes the batch size that it took before
    with plain_launches(stage):
        for key, plain in outputs(stage, calls[:20]).items():
            np.testing.assert_array_equal(graphed[key][: len(plain)], plain, key)
    return graphed


def worst_row_decibels(expected, found):
    row_errors = np.square(found - expected).reshape(len(found), -1).mean(1)
    return 10 * np.log10(np.square(expected).mean() / max(row_errors.max(), 1e-20))


@pytest.mark.parametrize(
    ("name", "output", "least_db"), [("temporal", "hidden", 25), ("codec", "audio", 40)]
)
def test_a_stage_with_state_equals_float32(models, model, runtime, name, output, least_db):
    bundle = models(model)
    window_wraps = name == "temporal" and bundle.family in ("dsm", "kyutai")
    steps = bundle.config["context"] + 20 if window_wraps else 140
    calls = busy_calls(bundle, name, SLOTS, steps)

    found = graphed_outputs(runtime, bundle, name, calls)[output]
    exact = TorchStage(bundle, name, SLOTS, GPU, graphs=False, precision="float32")
    with true_float32():
        expected = outputs(exact, calls)[output]

    whole_db = decibels(expected, found)
    worst_db = worst_row_decibels(expected, found)
    print(f"\n{model} {name}, {runtime}: {whole_db:.0f} dB, worst row {worst_db:.0f} dB")
    assert worst_db > least_db


class Judge:
    """A sampler that makes the float32 network take given codes, and scores each of them.

    Half precision may break a near tie the other way, and every later code would then differ.
    """

    def __init__(self, codes):
        self._columns = iter(codes.split(1, dim=1))
        # For each greedy row, how far its code's logit is below the best, in standard deviations.
        self.regrets = []
        # For each sampled row, how far its random number is from those that would draw its code.
        self.misses = []

    def __call__(self, logits, temperature, top_k, uniform):
        code = next(self._columns)
        is_greedy = temperature[:, 0] < 0.1
        chosen = logits.gather(1, code)
        best = logits.topk(min(top_k, logits.shape[1])).values

        spread = logits[:, :AUDIO_CODES].std(1, keepdim=True)
        regret = (best[:, :1] - chosen) / spread
        self.regrets.append(regret[is_greedy])

        shares = (best / TEMPERATURE).softmax(1)
        low = (shares * (best > chosen)).sum(1, keepdim=True)
        high = (shares * (best >= chosen)).sum(1, keepdim=True)
        miss = (uniform - uniform.clamp(low, high)).abs()
        self.misses.append(miss[~is_greedy])
        return code


@torch.no_grad()
def test_depth_draws_the_codes_that_float32_would(models, model, runtime):
    bundle = models(model)
    calls = busy_calls(bundle, "depth", SLOTS, 12)
    for arrays in calls:
        if "temperature" in arrays:
            arrays["temperature"][::2] = 0
            arrays["temperature"][1::2] = TEMPERATURE
    codes = torch.tensor(graphed_outputs(runtime, bundle, "depth", calls)["codes"], device=GPU)

    judge = Judge(codes)
    network = load_network(bundle, "depth", GPU, torch.float32)
    network.sample = judge
    inputs = {}
    for name in calls[0]:
        all_rows = np.concatenate([arrays[name] for arrays in calls])
        inputs[name] = torch.tensor(all_rows, device=GPU)
    with true_float32():
        exact = network.depth(inputs)["codes"]

    if bundle.family == "pocket":  # it draws nothing: its frames are latents
        assert decibels(exact.cpu(), codes.cpu()) > 25
        return

    regret = torch.cat(judge.regrets).max()
    miss = torch.cat(judge.misses).mean()
    print(f"\n{model} depth, {runtime}: worst regret {regret:.3f}, mean miss {miss:.4f}")
    assert regret < 0.15
    assert miss < 0.02
