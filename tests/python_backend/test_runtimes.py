"""All of the GPU runtimes that a CPU can run: buckets, idle rows, moves, precision, fusion, and the choice of one."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stage_checks import busy_calls, outputs, random_inputs
from support import decibels
from tritone_backend.bundle import STAGES
from tritone_backend.runtimes import graph, hardware
from tritone_backend.runtimes.onnx import OnnxStage
from tritone_backend.runtimes.rows import Rows, batches
from tritone_backend.runtimes.torch import TorchStage
from tritone_backend.settings import Settings


def assert_close(found, expected):
    for name, values in expected.items():
        close = np.isclose(found[name], values, atol=1e-3)
        assert close.mean() > 0.99 if name == "codes" else close.all(), name  # a draw can fall on a border


@given(st.lists(st.sets(st.integers(0, 39), min_size=1), max_size=8))
def test_moves_bring_each_slots_own_state_into_the_batch(calls):
    rows, held = Rows(40), list(range(40))
    for slots in calls:
        size, moves = rows.place(sorted(slots), batches("step", 40))
        for high, low in moves:
            held[high], held[low] = held[low], held[high]
        assert [held[row] for row in rows.of] == list(range(40))
        assert size in (1, 8, 32, 40) and slots <= set(held[:size])


def test_a_steps_cost_follows_the_streams_in_use():
    assert [batches("step", slots) for slots in (1, 8, 9, 100)] == [[1], [1, 8], [1, 8, 9], [1, 8, 32, 64, 100]]
    rows, sizes = Rows(100), batches("step", 100)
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
def test_torch_compile_takes_a_whole_stage_and_equals_eager(any_bundle, name):
    """The kernels' code generation takes minutes, so here the traced graph runs as it is."""
    torch.compiler.reset()
    calls, traced = list(busy_calls(any_bundle, name, 1, 25)), []

    def backend(module, inputs):
        traced.append(module)
        return module.forward

    with torch.compiler.set_stance(force_backend=backend):
        fused = outputs(TorchStage(any_bundle, name, 1, "cpu", fused=True), calls)
    assert len(traced) == 1 + ("count" in calls[0])  # a prompt has a length of its own
    assert_close(fused, outputs(TorchStage(any_bundle, name, 1, "cpu"), calls))


def test_half_precision_keeps_the_caches_small_and_the_result_close(tiny_large):
    bundle, random = tiny_large.bundle, np.random.default_rng(0)
    path, results = bundle.graph("temporal"), []
    inputs = random_inputs(bundle, "temporal", 2, random)
    for name, (shape, whole) in graph.inputs(path, 1).items():
        inputs.setdefault(name, np.full((2, *shape), 30) if whole else random.standard_normal((2, *shape)))
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(bundle.folder))
    for precision in ("float32", "float16"):
        session = ort.InferenceSession(graph.lowered(path, precision).SerializeToString(), options)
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
