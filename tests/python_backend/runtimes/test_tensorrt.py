"""What TensorRT-RTX can prove without a GPU."""

import ast
import hashlib
import math
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from helpers import fake_tensorrt
from helpers.rig import Rig
from helpers.support import ROOT, SENTENCE, same_speech, tritone
from tritone_backend.bundles.delivery.layout import Location
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.delivery.push import push
from tritone_backend.bundles.manifest import STAGES, BundleError, digest
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.runtimes import graph, load_stages
from tritone_backend.runtimes.gpu import device, launch, plans, precompile, tensorrt, tensorrt_cache
from tritone_backend.runtimes.gpu.driver import Gpu, Version
from tritone_backend.runtimes.gpu.lowering import lowered
from tritone_backend.runtimes.gpu.precision import stage_precision
from tritone_backend.settings import Settings
from tritone_backend.shapes import Shape
from tritone_build.bundler import fill_weights, graph_bytes
from tritone_build.checkpoints.dsm import BUILTIN, DsmCheckpoint


def check_command(model):
    return tritone("build", model, "--runtime", "tensorrt", "--check", text=True)


def compile_to(monkeypatch, content):
    """From now on, every graph compiles at once to this plan."""
    monkeypatch.setattr(plans, "compile_graph", lambda *_: plans.Plan(content, activation_bytes=0))


@pytest.mark.slow
def test_the_check_compiles_every_stage_of_the_built_in_voice(bundle):
    result = check_command("builtin")
    assert result.returncode == 0, result.stderr
    compiled = re.findall(r"(\w+) is ready for tensorrt .* step: a plan of", result.stdout)
    assert compiled == ["temporal", "depth", "codec"]


@pytest.mark.slow
def test_every_stage_of_every_family_compiles(any_bundle, stage_name, size):
    if any_bundle.family == "dsm":
        pytest.skip("the test above compiles the built-in voice")

    # There are two slots, because each further batch size takes as long again.
    # Kokoro has the most shapes, so it has only one slot unless the tests run at their full size.
    slots = size(1, 2) if any_bundle.family == "kokoro" else 2
    compiled = dict(plans.compile_stage(any_bundle, stage_name, slots))
    assert list(compiled) == list(any_bundle.stages[stage_name])
    assert all(memoryview(plan.data).nbytes > 0 for plan in compiled.values())


def give_an_unknown_operator(model):
    model.graph.node[-1].op_type = "Det"


def give_unequal_shapes(model):
    inputs = {value.name: value for value in model.graph.input}
    inputs["state.key0"].type.tensor_type.shape.dim[3].dim_value += 2


@pytest.mark.parametrize("damage", [give_an_unknown_operator, give_unequal_shapes])
def test_a_broken_graph_fails_the_check(bundle, tmp_path, damage):
    copy = replace(bundle, folder=shutil.copytree(bundle.folder, tmp_path / "copy"))
    path = copy.graph("temporal")
    model = graph.load(path)
    damage(model)
    path.write_bytes(model.SerializeToString())
    replace(copy, files=copy.files | {path.name: digest(path)}).write_manifest()

    result = check_command(copy.folder)
    assert result.returncode == 1
    assert "TensorRT could not" in result.stderr
    assert path.name in result.stderr


def test_a_temporal_step_copies_no_cache(tmp_path):
    """The window is long, as the built-in voice's own pool is smaller than any scratch memory."""
    builtin = DsmCheckpoint.open(BUILTIN)
    weights = builtin.weights()["temporal"]
    path = tmp_path / "temporal.step.onnx"
    path.write_bytes(graph_bytes(builtin.config | {"context": 2000}, "temporal", "step", weights))
    fill_weights(path, weights)

    plan = plans.compile_graph(path, [Shape(rows=32, length=1)], "bfloat16")

    values_per_row = math.prod(graph.state_inputs(path)["state.key0"].shape)
    one_cache_bytes = 32 * values_per_row * 2
    assert 0 < plan.activation_bytes < one_cache_bytes / 2


def test_an_engine_is_cached_by_all_that_it_depends_on_and_nothing_else(bundle, monkeypatch):
    def path(bundle=bundle, gpu="H100", batches=(1, 8), precision="bfloat16"):
        shapes = [Shape(rows, 1) for rows in batches]
        return tensorrt_cache.engine_path(bundle, bundle.graph("temporal"), gpu, shapes, precision)

    def with_another(file):
        return replace(bundle, files=bundle.files | {file: "0"})

    assert path(with_another("codec.step.weights")) == path()

    paths = [
        path(),
        path(gpu="L4"),
        path(batches=[1]),
        path(precision="float16"),
        path(with_another("temporal.step.onnx")),
        path(with_another("temporal.step.weights")),
    ]
    monkeypatch.setattr(plans.bindings(), "__version__", "99")
    paths.append(path())
    monkeypatch.setattr(tensorrt_cache, "ENGINE_VERSION", tensorrt_cache.ENGINE_VERSION + 1)
    paths.append(path())
    assert len(set(paths)) == len(paths)


def test_the_engine_version_is_raised_when_lowering_changes(tmp_path):
    """If this fails, raise ENGINE_VERSION and record both values here.

    The graphs are those of a release's bundles, which never change.
    """
    with tarfile.open(ROOT / "tests/data/released/d70a64d/files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    graphs = [path for stage in STAGES for path in tmp_path.glob(f"bundles/*/{stage}.*.onnx")]
    assert graphs

    sha256 = hashlib.sha256()
    for path in sorted(graphs):
        sha256.update(lowered(path, "bfloat16").SerializeToString())
    assert (tensorrt_cache.ENGINE_VERSION, sha256.hexdigest()[:16]) == (1, "3b57e8f165ee731b")


def test_a_replica_that_pulled_its_gpus_engine_compiles_nothing(bundle, tmp_path, monkeypatch):
    def plan_for(bundle, gpu):
        with tensorrt_cache.stage_plans(bundle, "temporal", 1, gpu, "bfloat16") as found:
            return found.by_operation["step"]

    root = str(tmp_path / "root")
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "job"))
    compiled = plan_for(bundle, "NVIDIA L4")
    push(bundle, Location.parse(root))

    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "replica"))
    compile_to(monkeypatch, b"compiled again")
    pulled = pull(root, "NVIDIA-L4")
    assert plan_for(pulled, "NVIDIA L4") == compiled
    assert plan_for(pulled, "NVIDIA H100") == b"compiled again"


def forget_the_caches(outputs):
    for name in outputs:
        if name.startswith("cache."):
            outputs[name] = 0 * outputs[name]
    return outputs


@pytest.mark.parametrize("model", ["tiny_large", "tiny_custom"])
def test_a_faulty_engine_neither_serves_nor_is_kept_and_a_sound_one_speaks(
    request, model, tmp_path, monkeypatch
):
    bundle = request.getfixturevalue(model).bundle
    settings = Settings(slots=2, runtime="tensorrt", device="cpu")
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path))

    fake_tensorrt.pretend(monkeypatch, fault=forget_the_caches)
    refusal = "the compiled temporal stage does not compute what its network does"
    with pytest.raises(BundleError, match=refusal):
        load_stages(bundle, settings)
    assert not list(tmp_path.glob("engines/*/*"))

    fake_tensorrt.pretend(monkeypatch)
    load_stages(bundle, settings)

    def compare_again(_stage):
        pytest.fail("a cached engine was compared with its network again")

    monkeypatch.setattr(tensorrt, "require_agreement", compare_again)
    rig = Rig(bundle, 2, gpu_policy("latency", 2), stages=load_stages(bundle, settings))
    rig.open().write("Yes.", end=True)
    caller = rig.open().write(SENTENCE, end=True)
    rig.run()
    assert same_speech(caller.speech, Rig(bundle).say(SENTENCE).speech)


class Precompiler:
    """A machine with a Tesla T4, on which loading a stage only caches stand-in engines."""

    gpu = Gpu("Tesla T4", capability=Version(7, 5), driver_cuda=Version(13, 0))
    settings = Settings(slots=2, runtime="tensorrt", device="cuda:0")

    def __init__(self):
        self.loaded = []

    def load_stage(self, bundle, stage, settings):
        precision = stage_precision(bundle, stage, self.gpu.capability)
        with tensorrt_cache.stage_plans(bundle, stage, settings.slots, self.gpu.name, precision):
            self.loaded.append(stage)


@pytest.fixture
def precompiler(tmp_path, monkeypatch):
    machine = Precompiler()
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path))
    compile_to(monkeypatch, b"compiled")
    monkeypatch.setattr(precompile.driver, "gpu_at", lambda device: machine.gpu)
    monkeypatch.setattr(precompile, "load_stage", machine.load_stage)
    monkeypatch.setattr(precompile.gc, "collect", lambda: 0)  # it is slow among all of the tests
    return machine


def test_only_the_stages_that_lack_engines_are_compiled_before_a_start(bundle, precompiler, capsys):
    precompiler.load_stage(bundle, "depth", precompiler.settings)
    precompile.precompile(bundle, precompiler.settings)
    precompile.precompile(bundle, precompiler.settings)

    assert precompiler.loaded == ["depth", "temporal", "codec"]
    assert "compiling the codec stage for the Tesla T4 (2 of 2)" in capsys.readouterr().err


def test_a_model_with_no_depth_stage_is_compiled_without_one(bundle, precompiler):
    stages = {name: bundle.stages[name] for name in ("temporal", "codec")}
    precompile.precompile(replace(bundle, stages=stages), precompiler.settings)
    assert precompiler.loaded == ["temporal", "codec"]


def test_a_failure_is_given_its_first_cause():
    error = plans.bindings().ILogger.Severity.ERROR
    plans.logger().log(error, "the cause")
    plans.logger().log(error, "a consequence")
    with pytest.raises(BundleError, match=r"could not run: the cause$"):
        plans.require(False, "run")


def attributes_used_in(modules):
    """Each `OWNER.NAME` in their source. An owner comes before the attributes of its attributes."""
    used = set()
    for module in modules:
        tree = ast.parse(Path(module.__file__).read_text("utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                used.add((ast.unparse(node.value), node.attr))
    return sorted(used)


def test_every_attribute_that_needs_a_gpu_to_run_is_in_the_bindings():
    trt = plans.bindings()
    # What each expression in the source stands for.
    named_owners = {
        "trt": trt,
        "bindings()": trt,
        "builder": trt.Builder,
        "network": trt.INetworkDefinition,
        "parser": trt.OnnxParser,
        "config": trt.IBuilderConfig,
        "profile": trt.IOptimizationProfile,
        "timing_cache": trt.ITimingCache,
        "layer": trt.IAttentionInputLayer,
        "layer.attention": trt.IAttention,
        "self._runtime": trt.Runtime,
        "engine": trt.ICudaEngine,
        "context": trt.IExecutionContext,
        "torch": torch,
        "self.stream": torch.cuda.Stream,
        "self.graph": torch.cuda.CUDAGraph,
    }

    owners = dict(named_owners)
    owners_seen = set()
    for owner, name in attributes_used_in([plans, tensorrt, device, launch]):
        if owner not in owners:
            continue
        assert hasattr(owners[owner], name), f"{owner}.{name}"
        owners_seen.add(owner)
        if owner.startswith(("trt", "torch")):  # so that `torch.cuda.Stream` is followed too
            owners.setdefault(f"{owner}.{name}", getattr(owners[owner], name))

    assert owners_seen >= named_owners.keys(), "a variable in the source has been renamed"
    assert set(tensorrt._TORCH_TYPES) <= set(trt.DataType.__members__)
