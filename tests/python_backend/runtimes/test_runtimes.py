"""All that a CPU can run of the GPU runtimes: batches, idle rows, swaps, precision and fusion."""

import logging
import math
import re
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._inductor.utils import run_and_get_code

from helpers.stage_checks import busy_calls, outputs, step_inputs
from helpers.support import decibels
from tritone_backend.runtimes import graph, load_stage
from tritone_backend.runtimes.gpu import launch
from tritone_backend.runtimes.gpu.frame import Frame
from tritone_backend.runtimes.gpu.launch import Queue
from tritone_backend.runtimes.gpu.lowering import lowered
from tritone_backend.runtimes.gpu.rows import Rows, Swap
from tritone_backend.runtimes.gpu.torch import TorchStage
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.settings import Settings
from tritone_backend.shapes import batches

# Temporal compiles an embedding, a layer and perhaps a sampler, for a step and for a prompt. Depth
# compiles a layer's first pass, its later ones, and samplers. Kyutai's depth also compiles a layer
# for the first codebook alone.
MOST_COMPILES = {"temporal": 5, "depth": 5, "codec": 2}


def assert_close(found, expected):
    for name, values in expected.items():
        is_close = np.isclose(found[name], values, atol=1e-3)
        if name == "codes":  # a draw can fall on the border between two codes
            assert is_close.mean() > 0.99
        else:
            assert is_close.all(), name


@given(st.lists(st.sets(st.integers(0, 39), min_size=1), max_size=8))
def test_swaps_bring_each_slots_own_state_into_the_batch(calls):
    rows = Rows(40)
    slot_in_row = list(range(40))
    for slots in calls:
        batch, swaps = rows.place(sorted(slots), batches(40))
        for high, low in swaps:
            slot_in_row[high], slot_in_row[low] = slot_in_row[low], slot_in_row[high]

        assert [slot_in_row[row] for row in rows.of] == list(range(40))
        assert batch in (1, 8, 32, 40)
        assert slots <= set(slot_in_row[:batch])


@pytest.mark.parametrize(
    ("slots", "sizes"), [(1, [1]), (8, [1, 8]), (9, [1, 8, 9]), (100, [1, 8, 32, 64, 100])]
)
def test_a_stage_has_few_batch_sizes(slots, sizes):
    assert batches(slots) == sizes


def test_a_steps_batch_follows_the_streams_in_use():
    rows = Rows(100)
    sizes = batches(100)
    assert rows.place([99], sizes) == (1, [Swap(high=99, low=0)])
    assert rows.place([99], sizes) == (1, [])
    assert rows.place([1, 2, 3, 4, 5, 6, 7, 8, 9], sizes) == (32, [])


def test_batches_with_idle_and_swapped_rows_equal_onnx_runtime(any_bundle, stage_name):
    steps = {"temporal": 30, "depth": 4, "codec": 10}[stage_name]
    calls = busy_calls(any_bundle, stage_name, slots=12, steps=steps)
    stage = TorchStage(any_bundle, stage_name, 12, "cpu")

    assert_close(outputs(stage, calls), outputs(OnnxStage(any_bundle, stage_name, 12), calls))
    if stage.pool:  # A stage with no state has no rows to swap.
        assert stage.rows.of != sorted(stage.rows.of)


@pytest.mark.slow
def test_torch_compile_takes_each_function_once_for_all_layers_and_equals_eager(
    any_bundle, stage_name
):
    """Generating the kernels takes minutes, so here each traced graph runs as it is."""
    calls = busy_calls(any_bundle, stage_name, slots=1, steps=25)
    traced = []

    def run_as_traced(module, _inputs):
        traced.append(module)
        return module.forward

    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=run_as_traced):
        fused = outputs(TorchStage(any_bundle, stage_name, 1, "cpu", fused=True), calls)

    assert len(traced) <= MOST_COMPILES[stage_name]
    if stage_name != "codec" and any_bundle.family != "kokoro":  # these may have nothing to fuse
        assert traced
    assert_close(fused, outputs(TorchStage(any_bundle, stage_name, 1, "cpu"), calls))


def allocation_sizes(inductor_code):
    """How many values are in each tensor that this generated code allocates."""
    sizes = []
    for shape in re.findall(r"empty_strided\w*\((\(.*?\))", inductor_code):
        sizes.append(math.prod(int(axis) for axis in re.findall(r"\d+", shape)))
    return sizes


@pytest.mark.slow
def test_a_fused_layer_writes_its_cache_in_place_within_the_pools_block(tiny_custom):
    """This runs Inductor itself. A copy of the cache would give the right result, but slowly."""
    stage = TorchStage(tiny_custom.bundle, "temporal", 2, "cpu")
    calls = busy_calls(tiny_custom.bundle, "temporal", slots=2, steps=1)[:1]
    expected = outputs(stage, calls)

    torch.compiler.reset()
    for layer in stage.network.model.layers:
        layer.forward = torch.compile(layer.forward, fullgraph=True, dynamic=False)
    # Trying out the CPU's vector instructions takes seconds, and changes no allocation.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        found, (code,) = run_and_get_code(outputs, stage, calls)

    assert_close(found, expected)
    one_rows_cache = stage.pool["key0"][0].numel()
    assert 0 < max(allocation_sizes(code)) < one_rows_cache
    assert stage.pool["key1"].any()


def test_a_batch_of_prompts_leaves_idle_rows_as_they_were_whatever_their_position(tiny_large):
    """Idle row 1 has a ring that has wrapped. Idle row 3's ring ends within the prompt's length."""
    bundle = tiny_large.bundle
    stage = TorchStage(bundle, "temporal", 4, "cpu")
    for tensor in stage.pool.values():
        tensor.copy_(torch.randn(tensor.shape))
    stage.pool["position"][:, 0] = torch.tensor([3, 50, 0, 20])
    idle_rows = [1, 3]
    before = {name: tensor[idle_rows].clone() for name, tensor in stage.pool.items()}

    prompts = step_inputs(bundle, "temporal", 2, np.random.default_rng(0), length=5)
    stage.run("step", prompts, np.array([0, 2]))

    assert stage.pool["position"][:, 0].tolist() == [8, 50, 5, 20]
    for name, tensor in stage.pool.items():
        assert torch.equal(tensor[idle_rows], before[name]), name


def test_without_a_depth_stage_a_frame_is_temporals_step(bundle):
    calls = busy_calls(bundle, "temporal", slots=3, steps=4)
    frame = Frame(TorchStage(bundle, "temporal", 3, "cpu"), depth=None)
    found = np.concatenate([frame("step", arrays)["hidden"] for arrays in calls])

    expected = outputs(TorchStage(bundle, "temporal", 3, "cpu"), calls)["hidden"]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_nan_inside_depth_is_reported_for_its_row_alone(any_bundle, runtime):
    if "depth" not in any_bundle.speaking_stages:
        pytest.skip("this family has no depth stage")
    settings = Settings(slots=3, runtime=runtime, device="cpu", float32=True)
    stage = load_stage(any_bundle, "depth", settings)
    inputs = step_inputs(any_bundle, "depth", 3, np.random.default_rng(0))
    assert "garbled" not in stage("step", inputs)

    inputs["hidden"][1] = np.nan
    assert stage("step", inputs)["garbled"].tolist() == [0, 1, 0]


def test_a_failed_capture_is_counted_and_the_stage_still_runs(bundle, monkeypatch):
    """A CPU plays a GPU whose first capture fails. The other graphs replay what was enqueued."""
    attempts = []
    logged = []

    def capture(_queue, enqueue):
        attempts.append(enqueue)
        if len(attempts) == 1:
            return None
        return SimpleNamespace(replay=enqueue)

    monkeypatch.setattr(Queue, "capture", capture)
    monkeypatch.setattr(Queue, "is_gpu", True)
    monkeypatch.setattr(launch, "log", lambda event, level, **_: logged.append((level, event)))

    stage = TorchStage(bundle, "depth", 12, "cpu")
    assert stage.graph_counts() == (2, 3)
    assert logged == [(logging.WARNING, "graphs: 2 of 3")]

    calls = busy_calls(bundle, "depth", slots=12, steps=8)
    assert_close(outputs(stage, calls), outputs(OnnxStage(bundle, "depth", 12), calls))


def test_half_precision_keeps_the_caches_small_and_the_result_close(tiny_large):
    bundle = tiny_large.bundle
    path = bundle.graph("temporal")
    random = np.random.default_rng(0)
    inputs = step_inputs(bundle, "temporal", 2, random)
    caches = {}
    for name, spec in graph.state_inputs(path).items():
        if spec.is_integer:  # the position
            inputs[name] = np.full((2, *spec.shape), 30)
        else:
            caches[name] = random.standard_normal((2, *spec.shape))

    options = ort.SessionOptions()
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(bundle.folder)
    )

    def hidden_in(precision):
        """The session refuses these caches unless the graph takes them in this precision."""
        session = ort.InferenceSession(lowered(path, precision).SerializeToString(), options)
        typed_caches = {name: cache.astype(precision) for name, cache in caches.items()}
        (hidden,) = session.run(["hidden"], inputs | typed_caches)
        return hidden

    assert 40 < decibels(hidden_in("float32"), hidden_in("float16")) < 90
