"""`./run gpu-check`, rehearsed on a CPU."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from helpers.support import ROOT, tritone
from tritone_bench.gpu_check import __main__ as command
from tritone_bench.gpu_check import news, part_process, plan
from tritone_bench.gpu_check.part import Check
from tritone_bench.gpu_check.plan import Part
from tritone_bench.random_models.stand_ins import MODELS
from tritone_build.networks.attention import Mask

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a GPU server runs on Linux")

# These and numpy 2 are all that the check may use. A machine for GPU work usually has them.
BARE_PACKAGES = [
    "huggingface-hub",
    "onnx",
    "pyyaml",
    "safetensors",
    "sentencepiece",
    "tabulate",
    "tokenizers",
    "torch",
]
OUR_OTHER_MODULES = [
    "av",
    "onnxruntime",
    "platformdirs",
    "psutil",
    "pydantic",
    "tritonclient",
    "tritone",
    "unicode_rbnf",
]
NO_NETWORK = ["unshare", "--map-root-user", "--net"]
REHEARSAL = ["--device", "cpu", "--tiny"]


def gpu_check(python, *flags, wrapper=(), **variables):
    environment = {**os.environ, "PYTHON": str(python), "PATH": os.defpath, **variables}
    arguments = [*wrapper, ROOT / "run", "gpu-check", *flags]
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)


def empty_environment(folder):
    """Makes a virtual environment without pip, and returns the folder for its packages."""
    venv.create(folder, symlinks=True)
    return Path(sysconfig.get_path("purelib", vars={"base": folder}))


def with_their_requirements(packages):
    """The names of these installed packages, and of all that pip would install with them."""
    found = set()
    pending = list(packages)
    while pending:
        package = pending.pop()
        if package in found:
            continue
        found.add(package)

        for text in metadata.requires(package) or []:
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                pending.append(requirement.name)
    return found


def link_package(package, site_packages):
    distribution = metadata.distribution(package)
    top_level_names = {file.parts[0] for file in distribution.files}
    for name in top_level_names - {"..", "__pycache__"}:
        link = site_packages / name
        if not link.exists():  # NVIDIA's packages share one folder.
            link.symlink_to(distribution.locate_file(name))


@pytest.fixture
def bare_python(tmp_path):
    """A Python with only the bare packages.

    They are linked from our own environment, but for numpy: Triton holds ours to version 1.
    """
    folder = tmp_path / "bare"
    site_packages = empty_environment(folder)

    for package in with_their_requirements(BARE_PACKAGES) - {"numpy"}:
        link_package(package, site_packages)

    pip_install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip_install, "--target", site_packages, "numpy>=2"], check=True)
    return folder / "bin" / "python"


def importable(python, modules):
    script = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
    return subprocess.check_output([python, "-c", script, *modules], text=True).split()


@pytest.mark.slow
def test_it_passes_on_a_bare_machine_with_no_network_and_the_simulation_takes_its_costs(
    bare_python, tmp_path
):
    if subprocess.call([*NO_NETWORK, "true"]):
        pytest.skip("this system lets no user make a network namespace")
    assert importable(bare_python, ["torch", *OUR_OTHER_MODULES]) == ["torch"]

    # Compiling for a CPU takes minutes. The runtimes' tests cover what `torch.compile` is given.
    results_file = tmp_path / "out.json"
    result = gpu_check(
        bare_python,
        *REHEARSAL,
        "--json",
        results_file,
        wrapper=NO_NETWORK,
        TORCHDYNAMO_DISABLE="1",
    )
    assert result.returncode == 0, result.stdout + result.stderr

    results = json.loads(results_file.read_bytes())
    assert list(results) == ["format", "date", "device", "tiny", "cores", "versions", "parts"]
    assert results["versions"]["numpy"].startswith("2.")

    parts = results["parts"]
    assert next(iter(parts)) == "qwen-1.7b/graphs"
    assert "needs numpy 1" in parts["qwen-1.7b/triton-latency"]["skipped"]

    passed = {name for name, part in parts.items() if part["status"] == "passed"}
    assert passed == {"qwen-1.7b/fused", *(f"{model}/graphs" for model in MODELS)}
    for name in passed:
        part = parts[name]
        if name == "kokoro/graphs":
            assert list(part["against_float32"]) == list(part["times_ms"]) == ["temporal", "codec"]
        else:
            assert list(part["against_float32"]) == ["temporal", "depth", "codec"]
            assert list(part["times_ms"]) == ["temporal", "depth", "codec", "frame"]
        assert {"1/s", "10/s", "20/s", "burst"} <= part["loads"].keys()
        assert part["loads"]["burst"]["first_audio_mean_ms"] > 0

    simulated = tritone("bench", "--simulate", "--costs", results_file, "--seconds", 1, text=True)
    heading = "A SIMULATION of kyutai-1.6b, from the costs of tiny kyutai-1.6b/graphs on a CPU"
    assert heading in simulated.stdout, simulated.stderr


@pytest.mark.slow
def test_it_speaks_through_triton_where_that_is_installed(tmp_path):
    name = "kyutai-1.6b/triton-balanced"
    results_file = tmp_path / "out.json"

    result = gpu_check(sys.executable, *REHEARSAL, "--only", name, "--json", results_file)

    assert result.returncode == 0, result.stdout + result.stderr
    parts = json.loads(results_file.read_bytes())["parts"]
    assert list(parts) == [name]
    assert parts[name]["loads"]["burst"]["first_audio_mean_ms"] > 0


@pytest.mark.parametrize("module", ["tritonclient", "grpc", "psutil", "pydantic", "onnxruntime"])
def test_a_triton_part_is_skipped_where_serving_lacks_a_module(module, monkeypatch):
    part = Part("qwen-1.7b", "triton-latency")
    assert plan.why_skipped(part, "cpu") is None

    monkeypatch.setitem(sys.modules, module, None)  # Python then finds no such module.
    assert plan.why_skipped(part, "cpu") == f"{module} is not installed"


def test_a_triton_part_is_skipped_where_tritone_is_only_on_the_python_path(tmp_path):
    folder = tmp_path / "env"
    site_packages = empty_environment(folder)
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "tritone" not in path.name:
            (site_packages / path.name).symlink_to(path)

    flags = ["--only", "qwen-1.7b/triton-latency", "--json", tmp_path / "out.json"]
    result = gpu_check(folder / "bin" / "python", *REHEARSAL, *flags)

    assert "skipped: Triton's wheel finds Tritone only where it is installed" in result.stdout
    assert result.returncode == 1, "no part ran"


@pytest.mark.slow
def test_a_stage_that_computes_wrongly_fails_its_part_and_the_rest_of_the_part_goes_on(
    tmp_path, monkeypatch, capsys
):
    attend = Mask.attend

    def wrong_in_half_precision(mask, queries, keys, values):
        if values.dtype == torch.bfloat16:
            values = values.flip(3)
        return attend(mask, queries, keys, values)

    monkeypatch.setattr(Mask, "attend", wrong_in_half_precision)

    status = Check(Part("qwen-1.7b", "graphs"), "cpu", tiny=True, scratch=tmp_path).run()

    told = [news.parse(line) for line in capsys.readouterr().out.splitlines()]
    failed_steps = []
    for item in told:
        failed_steps += item.get("errors", {})
    assert status == "failed"
    assert failed_steps == ["temporal against float32", "depth against float32"]
    assert "loads" in told[-1]


def test_a_part_that_dies_or_hangs_does_not_stop_the_next(tmp_path, monkeypatch):
    results_file = tmp_path / "out.json"
    earlier_results_file = tmp_path / "earlier.json"

    # This script takes the place of Python, and plays a part by the name of its model.
    python = tmp_path / "python"
    python.write_text(f"""#!/bin/sh
case $4 in
qwen-1.7b)
    echo '{news.PREFIX}{{"first_audio_s": 1, "slots": 2}}'
    echo Segmentation fault
    exit 139 ;;
kyutai-1.6b)
    sleep 60 ;;
pocket)
    cp {results_file} {earlier_results_file}
    echo '{news.PREFIX}{{"status": "passed"}}' ;;
esac
""")
    python.chmod(0o755)

    names = ["qwen-1.7b/graphs", "kyutai-1.6b/graphs", "pocket/graphs"]
    flags = ["--device", "cpu", "--json", str(results_file), "--only", *names]
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(sys, "argv", ["gpu-check", *flags])
    monkeypatch.setattr(part_process, "TIME_LIMIT_S", 2)

    assert command.main() == 1

    died, hung, last = json.loads(results_file.read_bytes())["parts"].values()
    assert [died["status"], hung["status"], last["status"]] == ["failed", "failed", "passed"]
    assert died["first_audio_s"] == 1
    assert "Segmentation fault" in died["errors"]["the part"]
    assert "stopped after 2 s" in hung["errors"]["the part"]

    saved_before_the_last = json.loads(earlier_results_file.read_bytes())["parts"]
    assert list(saved_before_the_last) == names[:2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--only", "llama"], "there is no part 'llama'"),
        (["--device", "cuda:99"], "give --device cpu --tiny"),
        (["--device", "tpu"], "the device must be cpu, cuda or cuda:N"),
        (["--device", "cpu", "--json", "/no/such/folder/out.json"], "cannot write"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(flags, cause):
    result = gpu_check(sys.executable, *flags)

    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_a_python_that_lacks_packages_is_told_which(tmp_path):
    empty_environment(tmp_path)

    result = gpu_check(tmp_path / "bin" / "python")

    assert result.returncode == 1
    assert "lacks torch, numpy, onnx" in result.stderr
