"""Which runtime, device and slots a machine gets, by its driver, its GPUs and what is installed."""

import json
import re
import sys
from dataclasses import replace
from functools import partial

import pytest

from helpers import fake_gpu
from helpers.serving import FREE_PORTS, serving
from helpers.support import tritone
from tritone import Client
from tritone_backend.bundles.delivery.tensorrt_engines import gpus_here
from tritone_backend.bundles.manifest import STAGES
from tritone_backend.runtimes import hardware
from tritone_backend.runtimes.gpu import driver
from tritone_backend.runtimes.gpu.memory import slots_within
from tritone_backend.runtimes.gpu.precision import stage_precision
from tritone_backend.runtimes.hardware import choose, why_on_cpu
from tritone_backend.settings import Settings
from tritone_backend.triton import loading

# Facts about a machine, as `fake_gpu.pretend` takes them.
OLD_DRIVER = {"cuda": 12040}
CUDA_12 = OLD_DRIVER | {"torch": "12.6", "tensorrt": 12}

NEEDS_580 = "runs CUDA up to 12.4, and torch for CUDA 13 needs driver 580 or newer"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    return partial(fake_gpu.pretend, monkeypatch, tmp_path)


def chosen(**asked):
    settings = choose(Settings(**asked))
    return f"{settings.runtime} {settings.device}"


def test_the_driver_describes_each_gpu(machine):
    machine(cuda=12040, capabilities=[61, 120])
    assert driver.gpus() == [("Fake GPU 0", (6, 1), (12, 4)), ("Fake GPU 1", (12, 0), (12, 4))]
    assert gpus_here() == ["Fake GPU 0", "Fake GPU 1"]


@pytest.mark.parametrize("trouble", ["absent", "does not start"])
def test_a_driver_that_does_not_work_has_no_gpus(monkeypatch, tmp_path, trouble):
    if trouble == "absent":
        library = tmp_path / "absent.so"
    else:
        library = fake_gpu.write_libcuda(tmp_path, 13000, [90], init_status=100)
    monkeypatch.setattr(driver, "_LIBRARY", str(library))

    assert driver.gpus() == []
    assert chosen() == "onnx cpu"
    assert why_on_cpu(Settings()) is None


@pytest.mark.parametrize(
    ("gpus", "asked", "expected"),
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
def test_tensorrt_is_the_default_on_a_gpu(monkeypatch, gpus, asked, expected):
    monkeypatch.setattr(hardware, "gpu_count", lambda: gpus)
    assert chosen(**asked) == expected


def test_a_gpu_that_is_not_there_is_named(machine):
    machine(capabilities=[90, 90])
    with pytest.raises(ValueError, match=r"cuda:2 .* shows 2"):
        chosen(device="cuda:2")


@pytest.mark.parametrize(
    ("facts", "asked", "expected"),
    [
        ({"capabilities": [75]}, {}, "tensorrt cuda:0"),
        ({"capabilities": [61, 89]}, {}, "tensorrt cuda:1"),
        ({"capabilities": [61, 89]}, {"device": "cuda"}, "tensorrt cuda:1"),
        (CUDA_12, {}, "tensorrt cuda:0"),
        (CUDA_12 | {"cuda": 13000}, {}, "tensorrt cuda:0"),
        (CUDA_12 | {"tensorrt": None}, {}, "tensorrt cuda:0"),
        (CUDA_12 | {"tensorrt": 13}, {"runtime": "torch"}, "torch cuda:0"),
        (CUDA_12 | {"capabilities": [70]}, {"runtime": "torch"}, "torch cuda:0"),
        (OLD_DRIVER, {"device": "cpu"}, "onnx cpu"),
        (OLD_DRIVER, {"runtime": "onnx"}, "onnx cpu"),
    ],
)
def test_what_can_run_is_chosen_with_no_notice(machine, facts, asked, expected):
    machine(**facts)
    assert chosen(**asked) == expected
    assert why_on_cpu(Settings(**asked)) is None


@pytest.mark.parametrize(
    ("facts", "runtime", "cause"),
    [
        (OLD_DRIVER, "", NEEDS_580),
        (OLD_DRIVER, "torch", NEEDS_580),
        (
            {"capabilities": [70]},
            "",
            "Fake GPU 0 has compute capability 7.0, and torch for CUDA 13 needs 7.5",
        ),
        ({"torch": None}, "", "built without CUDA"),
        (
            CUDA_12 | {"tensorrt": 13},
            "",
            "TensorRT for CUDA 13 needs driver 580 or newer. Give --runtime torch",
        ),
        (CUDA_12 | {"capabilities": [70]}, "", "TensorRT needs 7.5 or more. Give --runtime torch"),
        (CUDA_12 | {"capabilities": [61]}, "torch", "torch for CUDA 12 needs 7.0"),
        (CUDA_12 | {"cuda": 11080}, "torch", "torch for CUDA 12 needs driver 525"),
    ],
)
def test_a_gpu_that_cannot_be_used_gives_the_cpu_or_an_error_and_both_say_why(
    machine, facts, runtime, cause
):
    machine(**facts)
    assert chosen(runtime=runtime) == f"{runtime or 'onnx'} cpu"
    assert cause in why_on_cpu(Settings(runtime=runtime))

    with pytest.raises(ValueError, match=cause):
        chosen(runtime=runtime, device="cuda")
    with pytest.raises(ValueError, match=cause):
        chosen(runtime=runtime or "tensorrt", device="cuda:0")


@pytest.mark.parametrize(
    ("facts", "notice"), [({}, r"pip install .*\[tensorrt\]"), (OLD_DRIVER, NEEDS_580)]
)
def test_installing_tensorrt_is_advised_only_where_it_would_run(
    machine, monkeypatch, facts, notice
):
    machine(**facts)
    monkeypatch.setitem(sys.modules, "torch", None)  # as if it were not installed
    assert re.search(notice, why_on_cpu(Settings()))


def test_only_one_of_a_tritons_models_says_why_it_is_on_the_cpu(
    machine, bundle, monkeypatch, capsys
):
    machine(**OLD_DRIVER)
    monkeypatch.setattr(loading, "_UTF8_LOCALES", [])
    parameters = {"bundle": {"string_value": str(bundle.folder)}, "prefix": {"string_value": "a_"}}
    config = json.dumps({"parameters": parameters})

    for name in ("a_tts", "a_temporal", "a_codec"):
        args = {"model_config": config, "model_name": name, "model_repository": "."}
        settings = loading.load(args)[1]
        assert settings.device == "cpu"
    assert capsys.readouterr().err.count(NEEDS_580) == 1


def test_serve_says_why_once_and_speaks_on_the_cpu(machine, bundle, tmp_path):
    # This is too old for Triton's own CUDA too, which would otherwise call more than the fake has.
    machine(cuda=11040)
    cause = "runs CUDA up to 11.4, and torch for CUDA 13 needs driver 580"

    log = tmp_path / "log"
    with log.open("w") as stderr, serving(stderr=stderr) as running, Client(running.grpc) as client:
        assert client.speak("Hello.").reason == "complete"
    assert log.read_text().count(cause) == 1

    refused = tritone("serve", "--device=cuda", *FREE_PORTS, text=True)
    assert refused.returncode == 1
    assert cause in refused.stderr
    assert refused.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("facts", "verdict"),
    [
        ({"capabilities": [61, 90]}, "yes 1, with TensorRT"),
        (OLD_DRIVER, f"no tensorrt cannot run on cuda, because the NVIDIA driver {NEEDS_580}"),
        (CUDA_12 | {"tensorrt": 13}, "yes 1, with --runtime torch alone"),
    ],
)
def test_doctor_says_what_the_gpu_can_run(machine, facts, verdict):
    machine(**facts)
    report = tritone("doctor", text=True).stdout
    on_one_line = " ".join(report.split())
    assert f"A GPU {verdict}" in on_one_line


@pytest.mark.parametrize(
    ("capability", "precisions"),
    [
        ((7, 5), ["float16", "float32", "float32"]),
        ((9, 0), ["bfloat16", "bfloat16", "float32"]),
    ],
)
def test_only_temporal_takes_float16_where_there_is_no_bfloat16(bundle, capability, precisions):
    assert [stage_precision(bundle, name, capability) for name in STAGES] == precisions


def test_the_memory_budget_sizes_the_slots(bundle):
    assert 1 < slots_within(bundle, 6e9) < slots_within(bundle, 10e9) < 1024
    assert slots_within(bundle, 1e15) == 1024
    with pytest.raises(ValueError, match=r"needs [\d.]+ GB of GPU memory for one stream"):
        slots_within(bundle, 1e9)


def test_a_model_with_no_depth_stage_has_that_memory_for_more_slots(bundle):
    without_depth = replace(
        bundle, stages={name: bundle.stages[name] for name in ("temporal", "codec")}
    )
    assert slots_within(without_depth, 6e9) > slots_within(bundle, 6e9)
