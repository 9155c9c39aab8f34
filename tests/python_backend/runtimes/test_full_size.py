"""The GPU stages at the published sizes, on the meta device: every tensor has a shape and a device, and no values."""

import math
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tritone_backend.bundles.manifest import STAGES
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.runtimes import graph, hardware
from tritone_backend.runtimes.gpu.agreement import random_inputs
from tritone_backend.runtimes.gpu.device import Frame
from tritone_backend.runtimes.gpu.launch import Queue
from tritone_backend.runtimes.gpu.torch import TorchStage
from tritone_backend.shapes import Shape
from tritone_bench.stand_ins import MODELS, QWEN, StandIn
from tritone_build.export import export

aten = torch.ops.aten
SLOTS = 32
PRODUCTS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution}
WAITS = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.is_nonzero,
    aten.equal,
    aten.masked_select,
    aten._unique2,
}
NO_KERNEL = {aten.empty, aten.empty_like, aten.detach, aten._unsafe_view}


class Gpu(TorchDispatchMode):
    """Holds the meta device to a GPU's rules, and notes each kernel and each wait."""

    def __init__(self):
        super().__init__()
        self.kernels = []
        self.events = []  # copies to and from the host, and waits

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = operator.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or tensor.is_meta}
        if name is aten.copy_ and len(devices) == 2:
            assert args[2:] == (True,), "a copy that waits for the device"
            self.events.append("to the device" if args[0].is_meta else "to the host")
            return args[0]
        assert len(devices) <= 1, f"{operator} has tensors on the host and on the device"
        assert not (name in WAITS and "meta" in devices), f"{operator} waits for the device"
        result = operator(*args, **kwargs)
        is_on_device = any(
            leaf.is_meta for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)
        )
        assert not (is_on_device and devices == {"cpu"}), (
            f"{operator} copies from the host, which a capture forbids"
        )
        if is_on_device and not operator.is_view and name not in NO_KERNEL:
            self.kernels.append((name, tensors))
        return result

    @property
    def products(self):
        return sum(name in PRODUCTS for name, _ in self.kernels)


@pytest.fixture
def gpu(monkeypatch):
    """Attention is one fused kernel, which takes a mask or grouped heads but not both."""

    def attention(q, k, v, mask=None):
        assert q.shape[1] == k.shape[1] and k.shape == v.shape and q.dtype == k.dtype == v.dtype
        assert mask is None or (
            mask.is_meta and mask.dtype == q.dtype and mask.shape[2:] == (q.shape[2], k.shape[2])
        )
        return torch.empty_like(q)

    mode = Gpu()
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attention)
    monkeypatch.setattr(Queue, "wait", lambda queue: mode.events.append("wait"))
    return mode


@pytest.fixture(scope="module")
def load(tmp_path_factory, bundle):
    """Loading runs every shape once. The voices are left out, as saving their state needs values."""

    @cache
    def load(model, name):
        precision = hardware.precision(name, (9, 0))
        if model == "builtin":
            return TorchStage(bundle, name, SLOTS, "meta", precision=precision)
        stand_in = StandIn.of(model)
        skeleton = replace(stand_in.skeleton(tmp_path_factory.mktemp("skeleton")), voices=[])
        weights = {
            name: torch.empty(shape, device="meta") for name, shape in stand_in.shapes(name).items()
        }
        return TorchStage(skeleton, name, SLOTS, "meta", precision=precision, weights=weights)

    return load


def call(stage, operation, shape):
    return random_inputs(stage, operation, shape, np.random.default_rng(0))


def rows(count):
    return {"rows": np.arange(count), "fresh": np.zeros(count, np.int64)}


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.parametrize("model", [*MODELS, "builtin"])
def test_every_shape_runs_on_the_device_alone_and_waits_once(load, gpu, model, name):
    stage = load(model, name)
    for operation, launches in stage.launches.items():
        assert operation == "prefill" or {1, 8, 32} <= {shape.rows for shape in launches}
        for shape in launches:
            gpu.events.clear()
            with gpu:
                stage.run(operation, call(stage, operation, shape), np.arange(shape.rows))
            assert gpu.events.count("wait") == 1 and gpu.events[-1] == "wait"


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


def test_qwens_frame_has_few_products_and_one_trip_to_the_device(load, gpu):
    temporal, depth = load(QWEN, "temporal"), load(QWEN, "depth")
    frame = Frame(temporal, depth)
    inputs = call(depth, "step", Shape(8, 1)) | call(temporal, "step", Shape(8, 1))
    gpu.events.clear()
    with gpu:
        outputs = frame("step", {name: inputs[name] for name in frame.inputs["step"]} | rows(8))
    assert outputs["codes"].shape == (8, 16) and "hidden" not in frame.inputs["step"]
    assert 400 < gpu.products <= 470
    assert list(dict.fromkeys(gpu.events)) == ["to the device", "to the host", "wait"]
    assert gpu.events == sorted(gpu.events, key=gpu.events.index) and gpu.events.count("wait") == 1


def test_each_chunk_that_the_scheduler_can_choose_is_one_launch_and_copies_no_weights(load, gpu):
    codec = load(QWEN, "codec")
    chunks = gpu_policy("latency", SLOTS).chunk_shapes
    assert [frames for frames, _ in chunks] == [1, 2, 4, 8]
    for frames, most in chunks:
        gpu.events.clear()
        with gpu:
            audio = codec("step", call(codec, "step", Shape(most, frames)) | rows(most))["audio"]
        assert audio.shape == (most, frames * 1920) and gpu.events.count("wait") == 1

    def is_a_weight(tensor):
        return tensor.untyped_storage()._cdata in weights

    weights = {weight.untyped_storage()._cdata for weight in codec.network.parameters()}
    copied = [
        tensors[0]
        for name, tensors in gpu.kernels
        if name is aten.clone and is_a_weight(tensors[0])
    ]
    assert copied == []


@pytest.mark.parametrize("name", ["temporal", "codec"])
def test_a_row_is_swapped_or_reset_in_at_most_four_launches(load, gpu, name):
    stage = load(QWEN, name)
    prefix = {
        key: block[:, 0, :, :9] if block.ndim == 5 else block[:, 0]
        for key, block in stage.state._blocks.items()
    }
    for change in (
        lambda: stage.state.swap(20, 3),
        lambda: stage.restore(5, None),
        lambda: stage.restore(5, prefix),
    ):
        gpu.kernels.clear()
        gpu.events.clear()
        with gpu:
            change()
        assert 0 < len(gpu.kernels) <= 4 and gpu.events == []


@pytest.mark.parametrize("name", ["temporal", "depth"])
def test_qwens_lowered_graphs_hold_each_weight_once(name, tmp_path):
    """A compiler folds each node that depends on weights alone, and keeps what the other nodes read."""
    stand_in, path = StandIn.of(QWEN), tmp_path / "graph.onnx"
    path.write_bytes(export(stand_in.config, name, "step", stand_in.weights()[name]))
    lowered = graph.lowered(path, "bfloat16").graph
    source = {tensor.name: tensor.name for tensor in lowered.initializer}
    constants = {node.output[0] for node in lowered.node if node.op_type == "Constant"}
    kept = set()
    for node in lowered.node:
        from_weights = [name for name in node.input if name in source]
        if from_weights and set(node.input) <= {*from_weights, *constants}:
            source |= dict.fromkeys(node.output, source[from_weights[0]])
        else:
            kept.update(from_weights)
    assert Counter(source[name] for name in kept) == Counter(
        tensor.name for tensor in lowered.initializer
    )

    sizes = {tensor.name: math.prod(tensor.dims) for tensor in lowered.initializer}
    in_float32 = sum(sizes[source[name]] for name in kept if not name.endswith(".half"))
    assert in_float32 < sum(sizes.values()) / 1000
