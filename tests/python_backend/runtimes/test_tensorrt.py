"""What TensorRT-RTX can prove without a GPU."""

import ast
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from helpers import fake_tensorrt
from helpers.rig import Rig
from helpers.support import SENTENCE, same_speech, tritone
from tritone_backend.bundles.delivery.layout import Location
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.delivery.push import push
from tritone_backend.bundles.manifest import BundleError, digest
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.runtimes import graph, hardware, load_stages
from tritone_backend.runtimes.gpu import device, launch, plans, precompile, tensorrt, tensorrt_cache
from tritone_backend.runtimes.gpu.driver import Gpu, Version
from tritone_backend.settings import Settings
from tritone_build.bundler import fill_weights, graph_bytes
from tritone_build.checkpoints.dsm import BUILTIN, Checkpoint


def test_every_stage_passes_the_check(any_bundle):
    model = "builtin" if any_bundle.family == "dsm" else any_bundle.folder
    slots = (
        [] if model == "builtin" else ["--slots", 2]
    )  # each further batch size takes as long again
    result = tritone("build", model, "--runtime", "tensorrt", "--check", *slots, text=True)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"(\w+) is ready for tensorrt .* step: a plan of", result.stdout) == [
        "temporal",
        "depth",
        "codec",
    ]


def unknown_operator(model):
    model.graph.node[-1].op_type = "Det"


def unequal_shapes(model):
    next(
        value for value in model.graph.input if value.name == "state.key0"
    ).type.tensor_type.shape.dim[3].dim_value += 2


@pytest.mark.parametrize("damage", [unknown_operator, unequal_shapes])
def test_a_broken_graph_fails_the_check(bundle, tmp_path, damage):
    copy = replace(bundle, folder=shutil.copytree(bundle.folder, tmp_path / "copy"))
    damage(model := graph.load(path := copy.graph("temporal")))
    path.write_bytes(model.SerializeToString())
    replace(copy, files=copy.files | {path.name: digest(path)}).write_manifest()
    result = tritone("build", copy.folder, "--runtime", "tensorrt", "--check", text=True)
    assert (
        result.returncode == 1
        and "TensorRT could not" in result.stderr
        and path.name in result.stderr
    )


def test_a_temporal_step_copies_no_cache(tmp_path):
    """With a long window: the built-in voice's own pool is smaller than TensorRT's least scratch."""
    builtin, path = Checkpoint.open(BUILTIN), tmp_path / "temporal.step.onnx"
    weights = builtin.weights()["temporal"]
    path.write_bytes(graph_bytes(builtin.config | {"context": 2000}, "temporal", "step", weights))
    fill_weights(path, weights)
    caches = [
        spec.shape
        for name, spec in graph.inputs(path, 1).items()
        if name.startswith(("state.key", "state.val"))
    ]
    pool_bytes = 32 * 2 * sum(torch.Size(shape).numel() for shape in caches)
    plan = plans.compile_graph(path, [(32, 1)], "bfloat16")
    assert 0 < plan.activation_bytes < pool_bytes / len(caches) / 2


def test_an_engine_is_cached_by_gpu_version_graph_and_weights(bundle, monkeypatch):
    def place(bundle=bundle, gpu="H100", sizes=(1, 8)):
        return tensorrt_cache.engine_entry(bundle, bundle.graph("temporal"), gpu, sizes)

    def changed(name):
        return replace(bundle, files=bundle.files | {name: "0"})

    assert place() == place(changed("codec.step.weights"))
    places = [place(), place(gpu="L4"), place(sizes=(1,))]
    places += [place(changed(f"temporal.step.{kind}")) for kind in ("onnx", "weights")]
    monkeypatch.setattr(plans.bindings(), "__version__", "99")
    assert len({*places, place()}) == 6


def test_a_replica_that_pulled_its_gpus_engine_compiles_nothing(bundle, tmp_path, monkeypatch):
    def plan(bundle, gpu):
        with tensorrt_cache.stage_plans(bundle, "depth", 1, gpu, "bfloat16") as found:
            return found.by_operation["step"]

    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "job"))
    compiled = plan(bundle, "NVIDIA L4")
    push(bundle, Location.parse(str(tmp_path / "root")))
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "replica"))
    monkeypatch.setattr(plans, "compile_graph", lambda *_: plans.Plan(b"compiled again", 0))
    pulled = pull(str(tmp_path / "root"), "NVIDIA-L4")
    assert plan(pulled, "NVIDIA L4") == compiled
    assert plan(pulled, "NVIDIA H100") == b"compiled again"


@pytest.mark.parametrize("name", ["tiny_large", "tiny_custom"])
def test_a_faulty_engine_neither_serves_nor_is_kept_and_a_sound_one_speaks(
    request, name, tmp_path, monkeypatch
):
    def forgetful(outputs):
        return {
            name: 0 * array if name.startswith("cache.") else array
            for name, array in outputs.items()
        }

    bundle = request.getfixturevalue(name).bundle
    settings = Settings(slots=2, runtime="tensorrt", device="cpu")
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path))
    fake_tensorrt.pretend(monkeypatch, forgetful)
    with pytest.raises(
        BundleError, match="the compiled temporal stage does not compute what its network does"
    ):
        load_stages(bundle, settings)
    assert not list(tmp_path.glob("engines/*/*"))

    fake_tensorrt.pretend(monkeypatch)
    load_stages(bundle, settings)
    monkeypatch.setattr(
        tensorrt, "require_agreement", None
    )  # a cached engine is not compared again
    rig = Rig(bundle, 2, gpu_policy("latency", 2), stages=load_stages(bundle, settings))
    callers = [rig.open().write(text, end=True) for text in ("Yes.", SENTENCE)]
    rig.run()
    assert same_speech(callers[1].speech, Rig(bundle).say(SENTENCE).speech)


def test_only_the_stages_that_lack_engines_are_compiled_before_a_start(
    bundle, tmp_path, monkeypatch, capsys
):
    def load_stage(bundle, stage, settings):
        with tensorrt_cache.stage_plans(
            bundle, stage, settings.slots, gpu.name, hardware.precision(stage, gpu.capability)
        ):
            loaded.append(stage)

    gpu, loaded = Gpu("Tesla T4", Version(7, 5), Version(13, 0)), []
    settings = Settings(slots=2, runtime="tensorrt", device="cuda:0")
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path))
    monkeypatch.setattr(plans, "compile_graph", lambda *_: plans.Plan(b"compiled", 0))
    monkeypatch.setattr(precompile.driver, "gpu_at", lambda device: gpu)
    monkeypatch.setattr(precompile, "load_stage", load_stage)
    load_stage(bundle, "depth", settings)
    for _ in range(2):
        precompile.precompile(bundle, settings)
    assert loaded == ["depth", "temporal", "codec"]
    assert "compiling the codec stage for the Tesla T4 (2 of 2)" in capsys.readouterr().err


def test_a_failure_is_given_its_first_cause():
    log, error = plans.logger(), plans.bindings().ILogger.Severity.ERROR
    for message in ("the cause", "a consequence"):
        log.log(error, message)
    with pytest.raises(BundleError, match=r"could not run: the cause$"):
        plans.require(False, "run")


def test_every_attribute_that_the_runner_uses_is_in_the_bindings():
    trt = plans.bindings()
    owners = {"trt": trt, "torch": torch, "builder": trt.Builder, "network": trt.INetworkDefinition}
    owners |= {
        "parser": trt.OnnxParser,
        "config": trt.IBuilderConfig,
        "profile": trt.IOptimizationProfile,
    }
    owners |= {
        "engine": trt.ICudaEngine,
        "context": trt.IExecutionContext,
        "self._runtime": trt.Runtime,
    }
    owners |= {
        "bindings()": trt,
        "layer": trt.IAttentionInputLayer,
        "layer.attention": trt.IAttention,
    }
    owners |= {
        "self.stream": torch.cuda.Stream,
        "self.graph": torch.cuda.CUDAGraph,
        "measured": trt.ITimingCache,
    }
    used, seen = [], set()
    for module in (plans, tensorrt, device, launch):
        tree = ast.parse(Path(module.__file__).read_text("utf-8"))
        used += [
            (ast.unparse(node.value), node.attr)
            for node in ast.walk(tree)
            if isinstance(node, ast.Attribute)
        ]
    for owner, name in sorted(used):
        if owner in owners:
            assert hasattr(owners[owner], name), f"{owner}.{name}"
            seen.add(owner)
            if owner.startswith(("trt", "torch")):
                owners.setdefault(f"{owner}.{name}", getattr(owners[owner], name))
    assert seen >= {owner for owner in owners if not owner.startswith(("trt.", "torch."))}
    assert set(tensorrt._TYPES) <= set(trt.DataType.__members__)
