"""All of the GPU runtimes that a CPU can run: buckets, idle rows, moves, precision, fusion, and the choice of one."""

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

from helpers.stage_checks import busy_calls, outputs, random_inputs
from helpers.support import decibels
from tritone_backend.bundles.manifest import STAGES
from tritone_backend.runtimes import graph, hardware, load_stage
from tritone_backend.runtimes.gpu.lowering import lowered
from tritone_backend.runtimes.gpu import device
from tritone_backend.runtimes.gpu.launch import Queue
from tritone_backend.runtimes.gpu.rows import Rows
from tritone_backend.runtimes.gpu.torch import TorchStage
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.settings import Settings
from tritone_backend.shapes import batches

# Temporal has an embedding, a layer and perhaps a sampler, for a step and for a prompt. Depth has a layer's first
# pass and its later ones, and samplers; Kyutai's has a layer for the first codebook alone too.
MOST_COMPILES = {"temporal": 5, "depth": 5, "codec": 2}


def assert_close(found, expected):
    for name, values in expected.items():
        close = np.isclose(found[name], values, atol=1e-3)
        assert close.mean() > 0.99 if name == "codes" else close.all(), (
            name
        )  # a draw can fall on a border


@given(st.lists(st.sets(st.integers(0, 39), min_size=1), max_size=8))
def test_moves_bring_each_slots_own_state_into_the_batch(calls):
    rows, held = Rows(40), list(range(40))
    for slots in calls:
        size, moves = rows.place(sorted(slots), batches(40))
        for high, low in moves:
            held[high], held[low] = held[low], held[high]
        assert [held[row] for row in rows.of] == list(range(40))
        assert size in (1, 8, 32, 40) and slots <= set(held[:size])


def test_a_steps_cost_follows_the_streams_in_use():
    assert [batches(slots) for slots in (1, 8, 9, 100)] == [
        [1],
        [1, 8],
        [1, 8, 9],
        [1, 8, 32, 64, 100],
    ]
    rows, sizes = Rows(100), batches(100)
    assert rows.place([99], sizes) == (1, [(99, 0)])
    assert rows.place([99], sizes) == (1, [])
    assert rows.place([1, 2, 3, 4, 5, 6, 7, 8, 9], sizes) == (32, [])


@pytest.mark.parametrize("name", STAGES)
def test_buckets_with_idle_and_moved_rows_equal_onnx_runtime(any_bundle, name):
    calls = list(busy_calls(any_bundle, name, 12, {"temporal": 30, "depth": 4, "codec": 10}[name]))
    stage = TorchStage(any_bundle, name, 12, "cpu")
    assert_close(outputs(stage, calls), outputs(OnnxStage(any_bundle, name, 12), calls))
    assert name == "depth" or stage.rows.of != sorted(stage.rows.of)


@pytest.mark.parametrize("name", STAGES)
def test_torch_compile_takes_each_function_once_for_all_layers_and_equals_eager(any_bundle, name):
    """The kernels' code generation takes minutes, so here the traced graph runs as it is."""
    torch.compiler.reset()
    calls, traced = list(busy_calls(any_bundle, name, 1, 25)), []

    def backend(module, inputs):
        traced.append(module)
        return module.forward

    with torch.compiler.set_stance(force_backend=backend):
        fused = outputs(TorchStage(any_bundle, name, 1, "cpu", fused=True), calls)
    assert len(traced) <= MOST_COMPILES[name] and (traced or name == "codec")
    assert_close(fused, outputs(TorchStage(any_bundle, name, 1, "cpu"), calls))


def test_a_fused_layer_writes_its_cache_in_place_within_the_pools_block(tiny_custom):
    """With Inductor itself. A copy of the cache would be right, and slow."""
    stage = TorchStage(tiny_custom.bundle, "temporal", 2, "cpu")
    calls = list(busy_calls(tiny_custom.bundle, "temporal", 2, 1))[:1]
    expected = outputs(stage, calls)
    torch.compiler.reset()
    for layer in stage.network.model.layers:
        layer.forward = torch.compile(layer.forward, fullgraph=True, dynamic=False)
    found, (code,) = run_and_get_code(outputs, stage, calls)
    assert_close(found, expected)
    sizes = [
        math.prod(map(int, re.findall(r"\d+", shape)))
        for shape in re.findall(r"empty_strided\w*\((\(.*?\))", code)
    ]
    assert 0 < max(sizes) < stage.pool["key0"][0].numel()
    assert stage.pool["key1"].any()


def test_a_batch_of_prompts_leaves_idle_rows_as_they_were_whatever_their_position(tiny_large):
    """Row 1 has a ring that has wrapped, and row 3 one that ends within the prompt's length."""
    bundle, random = tiny_large.bundle, np.random.default_rng(0)
    stage = TorchStage(bundle, "temporal", 4, "cpu")
    for tensor in stage.pool.values():
        tensor.copy_(torch.randn(tensor.shape))
    stage.pool["position"][:, 0] = torch.tensor([3, 50, 0, 20])
    before = {name: tensor.clone() for name, tensor in stage.pool.items()}
    stage.run("step", random_inputs(bundle, "temporal", 2, random, 5), np.array([0, 2]))
    assert stage.pool["position"][:, 0].tolist() == [8, 50, 5, 20]
    assert all(torch.equal(stage.pool[name][1::2], tensor[1::2]) for name, tensor in before.items())


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_nan_inside_depth_marks_its_row_alone(any_bundle, runtime):
    stage = load_stage(
        any_bundle, "depth", Settings(slots=3, runtime=runtime, device="cpu", float32=True)
    )
    inputs = random_inputs(any_bundle, "depth", 3, np.random.default_rng(0))
    assert "garbled" not in stage("step", inputs)
    inputs["hidden"][1] = np.nan
    assert stage("step", inputs)["garbled"].tolist() == [0, 1, 0]


def test_only_temporal_takes_float16_where_there_is_no_bfloat16():
    assert [hardware.precision(name, (7, 5)) for name in STAGES] == [
        "float16",
        "float32",
        "float32",
    ]
    assert [hardware.precision(name, (9, 0)) for name in STAGES] == [
        "bfloat16",
        "bfloat16",
        "float32",
    ]


def test_a_failed_capture_is_counted_and_the_stage_still_runs(bundle, monkeypatch):
    """A CPU plays a GPU whose first capture fails. The others' graphs replay what was enqueued."""

    def capture(queue, enqueue):
        captures.append(SimpleNamespace(replay=enqueue) if captures else None)
        return captures[-1]

    captures, logged = [], []
    monkeypatch.setattr(device, "log", lambda event, level, **_: logged.append((level, event)))
    monkeypatch.setattr(Queue, "capture", capture)
    monkeypatch.setattr(Queue, "is_gpu", True)
    stage = TorchStage(bundle, "depth", 12, "cpu")
    assert stage.graph_counts() == (2, 3) and logged == [(logging.WARNING, "graphs: 2 of 3")]
    calls = list(busy_calls(bundle, "depth", 12, 8))
    assert_close(outputs(stage, calls), outputs(OnnxStage(bundle, "depth", 12), calls))


def test_half_precision_keeps_the_caches_small_and_the_result_close(tiny_large):
    bundle, random = tiny_large.bundle, np.random.default_rng(0)
    path, results = bundle.graph("temporal"), []
    inputs = random_inputs(bundle, "temporal", 2, random)
    for name, (shape, whole) in graph.inputs(path, 1).items():
        inputs.setdefault(
            name, np.full((2, *shape), 30) if whole else random.standard_normal((2, *shape))
        )
    options = ort.SessionOptions()
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", str(bundle.folder)
    )
    for precision in ("float32", "float16"):
        session = ort.InferenceSession(lowered(path, precision).SerializeToString(), options)
        feed = {name: x.astype(precision) if x.ndim == 4 else x for name, x in inputs.items()}
        results += session.run(["hidden"], feed)
    assert 40 < decibels(*results) < 90


@pytest.mark.parametrize(
    ("gpus", "asked", "chosen"),
    [
        (0, {}, "onnx cpu"),
        (0, {"runtime": "torch"}, "torch cpu"),
        (2, {}, "tensorrt cuda:0"),
        (2, {"device": "cuda:1"}, "tensorrt cuda:1"),
        (2, {"device": "cpu"}, "onnx cpu"),
        (2, {"runtime": "onnx"}, "onnx cpu"),
        (2, {"runtime": "torch"}, "torch cuda:0"),
    ],
)
def test_tensorrt_is_the_default_on_a_gpu(monkeypatch, gpus, asked, chosen):
    monkeypatch.setattr(hardware, "gpu_count", lambda: gpus)
    settings = hardware.choose(Settings(**asked))
    assert f"{settings.runtime} {settings.device}" == chosen


def test_a_gpu_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(hardware, "gpu_count", lambda: 2)
    with pytest.raises(ValueError, match=r"cuda:2 .* shows 2"):
        hardware.choose(Settings(device="cuda:2"))


def test_the_memory_budget_sizes_the_slots(bundle):
    small, large = (hardware.slots_within(bundle, gigabytes * 1e9) for gigabytes in (6, 10))
    assert 1 < small < large < hardware.slots_within(bundle, 1e15) == 1024
    with pytest.raises(ValueError, match=r"needs [\d.]+ GB of GPU memory for one stream"):
        hardware.slots_within(bundle, 1e9)
