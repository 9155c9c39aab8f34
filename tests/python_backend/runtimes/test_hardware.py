"""Which runtime and device a machine gets, by its driver, its GPUs and the builds that are installed."""

import json
import sys
from functools import partial

import pytest

from helpers import fake_gpu
from helpers.serving import FREE_PORTS, serving
from helpers.support import tritone
from tritone import Client
from tritone_backend.bundles.delivery.tensorrt_engines import gpus_here
from tritone_backend.runtimes.gpu import driver
from tritone_backend.runtimes.hardware import choose, why_on_cpu
from tritone_backend.settings import Settings
from tritone_backend.triton import loading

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


def test_a_driver_that_is_absent_or_does_not_start_has_no_gpus(monkeypatch, tmp_path):
    for library in (
        tmp_path / "absent.so",
        fake_gpu.write_libcuda(tmp_path, 13000, [90], init_status=100),
    ):
        monkeypatch.setattr(driver, "_LIBRARY", str(library))
        assert driver.gpus() == []
        assert chosen() == "onnx cpu"
        assert why_on_cpu(Settings()) is None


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
    for asked in (
        {"runtime": runtime, "device": "cuda"},
        {"runtime": runtime or "tensorrt", "device": "cuda:0"},
    ):
        with pytest.raises(ValueError, match=cause):
            chosen(**asked)


@pytest.mark.parametrize(
    ("facts", "notice"), [({}, "pip install 'tritone[tensorrt]'"), (OLD_DRIVER, NEEDS_580)]
)
def test_installing_tensorrt_is_advised_only_where_it_would_run(
    machine, monkeypatch, facts, notice
):
    machine(**facts)
    monkeypatch.setitem(sys.modules, "torch", None)  # not installed
    assert notice in why_on_cpu(Settings())


def test_of_the_models_in_a_triton_one_says_why(machine, bundle, monkeypatch, capsys):
    machine(**OLD_DRIVER)
    monkeypatch.setattr(loading, "_UTF8_LOCALES", [])
    parameters = {"bundle": {"string_value": str(bundle.folder)}, "prefix": {"string_value": "a_"}}
    for name in ("a_tts", "a_temporal", "a_codec"):
        args = {
            "model_config": json.dumps({"parameters": parameters}),
            "model_name": name,
            "model_repository": ".",
        }
        assert loading.load(args)[1].device == "cpu"
    assert capsys.readouterr().err.count(NEEDS_580) == 1


def test_serve_says_why_once_and_speaks_on_the_cpu(machine, bundle, tmp_path):
    machine(
        cuda=11040
    )  # too old for Triton's own CUDA too, which would otherwise call more than the fake has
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
    assert f"A GPU {verdict}" in " ".join(report.split())
