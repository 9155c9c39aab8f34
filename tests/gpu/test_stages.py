"""Each stage on the GPU: TensorRT and half-precision torch against eager float32, and graphs against plain launches."""

import numpy as np
import pytest
import torch

from helpers.stage_checks import HUB_IDS, busy_calls, outputs
from helpers.support import decibels
from tritone_backend.runtimes.gpu.tf32 import true_float32
from tritone_backend.runtimes.gpu.torch import TorchStage, load_network
from tritone_backend.runtimes.hardware import has_tensorrt
from tritone_bench.gpu_check.stage_checks import plain_launches

SLOTS, GPU = 32, "cuda:0"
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
    """Also checks that every bucket has a CUDA graph, and that plain launches give the same."""
    stage = load(runtime, bundle, name)
    captured, launches = stage.graph_counts()
    assert captured == launches
    stage.rows.of.sort()
    graphed = outputs(stage, calls)
    stage.rows.of.sort()  # so that each call takes the bucket that it took before
    with plain_launches(stage):
        for key, plain in outputs(stage, calls[:20]).items():
            np.testing.assert_array_equal(graphed[key][: len(plain)], plain, key)
    return graphed


@pytest.mark.parametrize(
    ("name", "output", "least_db"), [("temporal", "hidden", 25), ("codec", "audio", 40)]
)
def test_a_stage_with_state_equals_float32(models, model, runtime, name, output, least_db):
    bundle = models(model)
    wraps = name == "temporal" and bundle.family in ("dsm", "kyutai")
    calls = list(busy_calls(bundle, name, SLOTS, bundle.config["context"] + 20 if wraps else 140))
    found = graphed_outputs(runtime, bundle, name, calls)[output]
    exact = TorchStage(bundle, name, SLOTS, GPU, graphs=False, precision="float32")
    with true_float32():
        expected = outputs(exact, calls)[output]
    errors = np.square(found - expected).reshape(len(found), -1).mean(1)
    worst_db = 10 * np.log10(np.square(expected).mean() / max(errors.max(), 1e-20))
    print(
        f"\n{model} {name}, {runtime}: {decibels(expected, found):.0f} dB, worst row {worst_db:.0f} dB"
    )
    assert worst_db > least_db


@torch.no_grad()
def test_depth_draws_the_codes_that_float32_would(models, model, runtime):
    """Half precision may break a near tie the other way. So float32 is made to take the same codes, and judges each."""
    bundle = models(model)
    calls = list(busy_calls(bundle, "depth", SLOTS, 12))
    for arrays in (arrays for arrays in calls if "temperature" in arrays):
        arrays["temperature"][::2], arrays["temperature"][1::2] = 0, 0.6
    codes = torch.tensor(graphed_outputs(runtime, bundle, "depth", calls)["codes"], device=GPU)
    forced, regrets, misses = iter(codes.split(1, dim=1)), [], []

    def judge(logits, temperature, top_k, uniform):
        code, greedy = next(forced), temperature[:, 0] < 0.1
        chosen, best = logits.gather(1, code), logits.topk(min(top_k, logits.shape[1]))[0]
        regrets.append(
            ((best[:, :1] - chosen) / logits[:, :2048].std(1, keepdim=True))[greedy]
        )  # the rest are banned
        shares = (best / 0.6).softmax(1)
        low, high = (
            (shares * above).sum(1, keepdim=True) for above in (best > chosen, best >= chosen)
        )
        misses.append((uniform - uniform.clamp(low, high)).abs()[~greedy])
        return code

    network = load_network(bundle, "depth", GPU, torch.float32)
    network.sample = judge
    inputs = {
        name: torch.tensor(np.concatenate([arrays[name] for arrays in calls]), device=GPU)
        for name in calls[0]
    }
    with true_float32():
        exact = network.depth(inputs)["codes"]
    if bundle.family == "pocket":  # it draws nothing: its frames are latents
        assert decibels(exact.cpu(), codes.cpu()) > 25
        return
    regret, missed = torch.cat(regrets).max(), torch.cat(misses).mean()
    print(
        f"\n{model} depth, {runtime}: worst greedy loss {regret:.3f} deviations, draws off by {missed:.4f}"
    )
    assert regret < 0.15 and missed < 0.02
