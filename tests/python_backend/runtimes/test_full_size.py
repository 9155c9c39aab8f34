"""The GPU's stages at the published sizes, on the meta device."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from python_backend.runtimes.meta_gpu import CachedShapes, Event, MetaGpu, fused_attention
from tritone_backend.bundles.manifest import STAGES
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.runtimes.gpu.frame import Frame
from tritone_backend.runtimes.gpu.launch import Queue
from tritone_backend.runtimes.gpu.lowering import lowered
from tritone_backend.runtimes.gpu.precision import stage_precision
from tritone_backend.runtimes.gpu.torch import TorchStage
from tritone_backend.runtimes.gpu.trials import stage_inputs
from tritone_backend.shapes import Shape
from tritone_bench.random_models.stand_ins import KOKORO, MODELS, QWEN, StandIn
from tritone_build.export import export

pytestmark = pytest.mark.slow

SLOTS = 32
H100 = (9, 0)  # its compute capability


@pytest.fixture
def gpu(monkeypatch):
    mode = MetaGpu()
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", fused_attention)
    monkeypatch.setattr(Queue, "wait", lambda queue: mode.events.append(Event.WAIT))
    return mode


@pytest.fixture(scope="module")
def load(tmp_path_factory, bundle):
    """Loads each stage of each model once. Loading runs every shape."""

    @cache
    def skeleton(model):
        """It has no voices, because saving their state would need values."""
        with_voices = StandIn.of(model).skeleton(tmp_path_factory.mktemp("skeleton"))
        if model == KOKORO:  # An LSTM on the meta device takes a millisecond for each position.
            with_voices.config["passage_lengths"] = {op: [3, 5] for op in ("text", "step", "whole")}
        return replace(with_voices, voices=[])

    @cache
    def load(model, name):
        if model == "builtin":
            source = bundle
            weights = None
        else:
            source = skeleton(model)
            shapes = StandIn.of(model).shapes(name)
            weights = {key: torch.empty(shape, device="meta") for key, shape in shapes.items()}

        precision = stage_precision(source, name, H100)
        with CachedShapes():
            return TorchStage(source, name, SLOTS, "meta", precision=precision, weights=weights)

    return load


def inputs_for(stage, operation, shape):
    return stage_inputs(stage, operation, shape, np.random.default_rng(0))


def first_rows(count):
    return {"rows": np.arange(count), "fresh": np.zeros(count, np.int64)}


def storage_of(tensor):
    return tensor.untyped_storage()._cdata


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.parametrize("model", [*MODELS, "builtin"])
def test_every_shape_runs_on_the_device_alone_and_waits_once(load, gpu, model, name):
    if (model, name) == (KOKORO, "depth"):
        pytest.skip("this family has no depth stage")
    stage = load(model, name)
    for operation, launches in stage.launches.items():
        if operation != "prefill" and (model, name) != (KOKORO, "temporal"):
            assert {1, 8, 32} <= {shape.rows for shape in launches}

        for shape in launches:
            inputs = inputs_for(stage, operation, shape)
            gpu.forget()
            with gpu:
                stage.run(operation, inputs, np.arange(shape.rows))
            assert gpu.events.count(Event.WAIT) == 1
            assert gpu.events[-1] is Event.WAIT


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda x: x + torch.arange(3), "on the host and on the device"),
        (lambda x: x[torch.arange(2)], "on the host and on the device"),
        (lambda x: int(x[0]), "waits for the device"),
        (lambda x: torch.ones(3).to(x.device), "copies from the host"),
        (lambda x: torch.ones(3).copy_(x), "a copy that waits"),
    ],
)
def test_the_rules_catch_what_would_fail_on_a_gpu(gpu, fault, cause):
    with pytest.raises(AssertionError, match=cause), gpu:
        fault(torch.ones(3, device="meta"))


def test_a_product_of_the_wrong_shapes_fails_after_a_right_one_was_cached(gpu):
    with gpu:
        matrix = torch.ones(2, 3, device="meta")
        for _ in range(2):
            assert (matrix @ matrix.T).shape == (2, 2)
        with pytest.raises(RuntimeError, match="reduction dim"):
            matrix @ matrix


def test_qwens_frame_has_few_products_and_one_trip_to_the_device(load, gpu):
    temporal = load(QWEN, "temporal")
    depth = load(QWEN, "depth")
    with CachedShapes():
        frame = Frame(temporal, depth)
    assert "hidden" not in frame.inputs["step"]

    shape = Shape(rows=8, length=1)
    either = inputs_for(depth, "step", shape) | inputs_for(temporal, "step", shape)
    inputs = {name: either[name] for name in frame.inputs["step"]}
    gpu.forget()
    with gpu:
        outputs = frame("step", inputs | first_rows(8))

    assert outputs["codes"].shape == (8, 16)
    assert 400 < gpu.count_products() <= 470
    copies_in = gpu.events.count(Event.TO_DEVICE)
    copies_out = gpu.events.count(Event.TO_HOST)
    assert copies_in > 0
    assert copies_out > 0
    assert gpu.events == [Event.TO_DEVICE] * copies_in + [Event.TO_HOST] * copies_out + [Event.WAIT]


def test_each_chunk_that_the_scheduler_can_choose_is_one_launch_and_copies_no_weights(load, gpu):
    codec = load(QWEN, "codec")
    weights = {storage_of(weight) for weight in codec.network.parameters()}
    chunk_shapes = gpu_policy("latency", SLOTS).chunk_shapes
    assert [frames for frames, _ in chunk_shapes] == [1, 2, 4, 8]

    for frames, most_rows in chunk_shapes:
        inputs = inputs_for(codec, "step", Shape(most_rows, frames))
        gpu.forget()
        with gpu:
            audio = codec("step", inputs | first_rows(most_rows))["audio"]
        assert audio.shape == (most_rows, frames * 1920)
        assert gpu.events.count(Event.WAIT) == 1

        copies = [kernel for kernel in gpu.kernels if kernel.operator is torch.ops.aten.clone]
        assert not weights & {storage_of(copy.tensors[0]) for copy in copies}


@pytest.mark.parametrize("change", ["swap", "reset", "restore a prefix"])
@pytest.mark.parametrize("name", ["temporal", "codec"])
def test_a_row_is_swapped_or_reset_in_at_most_four_kernels(load, gpu, name, change):
    stage = load(QWEN, name)
    prefix = {}
    for key, block in stage.state._blocks.items():
        is_kv_cache = block.ndim == 5
        prefix[key] = block[:, 0, :, :9] if is_kv_cache else block[:, 0]

    changes = {
        "swap": lambda: stage.state.swap(20, 3),
        "reset": lambda: stage.restore(5, None),
        "restore a prefix": lambda: stage.restore(5, prefix),
    }
    gpu.forget()
    with gpu:
        changes[change]()
    assert 0 < len(gpu.kernels) <= 4
    assert gpu.events == []


def weights_after_folding(onnx_graph):
    """The tensors that an engine would hold, each with the name of the weight that it comes from.

    A compiler folds each node that depends on weights alone, and keeps what the other nodes read.
    """
    origin_of = {tensor.name: tensor.name for tensor in onnx_graph.initializer}
    constants = {node.output[0] for node in onnx_graph.node if node.op_type == "Constant"}
    held = {}
    for node in onnx_graph.node:
        from_weights = [name for name in node.input if name in origin_of]
        is_folded = all(name in origin_of or name in constants for name in node.input)
        if from_weights and is_folded:
            for output in node.output:
                origin_of[output] = origin_of[from_weights[0]]
        else:
            for name in from_weights:
                held[name] = origin_of[name]
    return held


@pytest.mark.parametrize("name", ["temporal", "depth"])
def test_qwens_lowered_graphs_hold_each_weight_once_and_in_half_precision(name, tmp_path):
    stand_in = StandIn.of(QWEN)
    path = tmp_path / "graph.onnx"
    path.write_bytes(export(stand_in.config, name, "step", stand_in.weights()[name]))
    onnx_graph = lowered(path, "bfloat16").graph
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in onnx_graph.initializer}

    held = weights_after_folding(onnx_graph)
    assert Counter(held.values()) == Counter(tensor.name for tensor in onnx_graph.initializer)

    in_float32 = [weight for tensor, weight in held.items() if not tensor.endswith(".half")]
    assert sum(sizes[weight] for weight in in_float32) < sum(sizes.values()) / 1000
