"""`./run gpu-check`, rehearsed on a CPU."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from helpers.support import ROOT, tritone
from tritone_bench.gpu_check import __main__ as runner
from tritone_bench.gpu_check import report
from tritone_bench.gpu_check.part import Check
from tritone_bench.stand_ins import MODELS
from tritone_build.networks.attention import Mask

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a GPU server runs on Linux")

# Of what a machine for GPU work usually has, all that the check may use. It lacks every other package of ours.
BARE = (
    "numpy>=2",
    "onnx",
    "safetensors",
    "sentencepiece",
    "tokenizers<1",
    "huggingface-hub<2",
    "pyyaml",
    "tabulate",
    "torch",
)
NO_NETWORK = "unshare", "--map-root-user", "--net"


def gpu_check(python, *flags, wrapper=()):
    command = [*wrapper, ROOT / "run", "gpu-check", *flags]
    environment = os.environ | {"PYTHON": str(python), "PATH": os.defpath}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.fixture
def bare_python(tmp_path):
    """torch is linked from our own environment, which spares its download."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    for pattern in ("torch", "torchgen", "functorch", "torch-*.dist-info"):
        for path in Path(torch.__file__).parents[1].glob(pattern):
            (packages / path.name).symlink_to(path)
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", *BARE], check=True)
    return python


def test_it_passes_on_a_bare_machine_with_no_network_and_the_simulation_takes_its_costs(
    bare_python, tmp_path
):
    if subprocess.call([*NO_NETWORK, "true"]):
        pytest.skip("this system lets no user make a network namespace")
    for missing in ("platformdirs", "unicode_rbnf", "av", "tritonclient", "tritone"):
        assert subprocess.call(
            [bare_python, "-c", f"import {missing}"], stderr=subprocess.DEVNULL
        ), missing

    result = gpu_check(
        bare_python,
        "--device",
        "cpu",
        "--tiny",
        "--json",
        tmp_path / "out.json",
        wrapper=NO_NETWORK,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    results = json.loads((tmp_path / "out.json").read_bytes())
    assert results["versions"]["numpy"].startswith("2.")
    parts = results["parts"]
    assert next(iter(parts)) == "qwen-1.7b/graphs"
    passed = {name for name, part in parts.items() if part["status"] == "passed"}
    assert passed == {"qwen-1.7b/fused", *(f"{model}/graphs" for model in MODELS)}
    assert "needs numpy 1" in parts["qwen-1.7b/triton-latency"]["skipped"]
    for name in passed:
        assert list(parts[name]["against_float32"]) == ["temporal", "depth", "codec"]
        assert list(parts[name]["times_ms"]) == ["temporal", "depth", "codec", "frame"]
        assert {"1/s", "10/s", "20/s", "burst"} <= parts[name]["loads"].keys()
        assert parts[name]["loads"]["burst"]["first_audio_mean_ms"] > 0

    simulated = tritone(
        "bench", "--simulate", "--costs", tmp_path / "out.json", "--seconds", 1, text=True
    )
    assert (
        "A SIMULATION of kyutai-1.6b, from the costs of tiny kyutai-1.6b/graphs on a CPU"
        in simulated.stdout
    )


def test_it_speaks_through_triton_where_that_is_installed(tmp_path):
    flags = (
        "--device",
        "cpu",
        "--tiny",
        "--only",
        "kyutai-1.6b/triton-balanced",
        "--json",
        tmp_path / "out.json",
    )
    result = gpu_check(sys.executable, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    (part,) = json.loads((tmp_path / "out.json").read_bytes())["parts"].values()
    assert part["loads"]["burst"]["first_audio_mean_ms"] > 0


def test_a_stage_that_computes_wrongly_fails_its_part_and_the_rest_of_the_part_goes_on(
    tmp_path, monkeypatch, capsys
):
    def wrong_in_half_precision(mask, queries, keys, values):
        return attend(
            mask, queries, keys, values.flip(3) if values.dtype == torch.bfloat16 else values
        )

    attend = Mask.attend
    monkeypatch.setattr(Mask, "attend", wrong_in_half_precision)
    check = Check("qwen-1.7b", "cpu", True, tmp_path)
    check.run("graphs")
    news = [
        json.loads(line.removeprefix(report.NEWS)) for line in capsys.readouterr().out.splitlines()
    ]
    errors = [what for item in news for what in item.get("errors", ())]
    assert check.status == "failed" and errors == [
        "temporal against float32",
        "depth against float32",
    ]
    assert "loads" in news[-1]


def test_a_part_that_dies_or_hangs_does_not_stop_the_next(tmp_path, monkeypatch, capsys):
    """The interpreter is a script that plays three parts, and reads the results that were saved before the last."""
    script = f"""#!/bin/sh
case $4 in
qwen-1.7b) echo '{report.NEWS}{{"first_audio_s": 1, "slots": 2}}'; echo Segmentation fault; exit 139 ;;
kyutai-1.6b) sleep 60 ;;
*) cp {tmp_path}/out.json {tmp_path}/earlier.json; echo '{report.NEWS}{{"status": "passed"}}' ;;
esac
"""
    (tmp_path / "python").write_text(script)
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(runner, "PART_LIMIT_S", 3)
    parts = ["qwen-1.7b/graphs", "kyutai-1.6b/graphs", "pocket/graphs"]
    monkeypatch.setattr(
        sys, "argv", ["", "--device", "cpu", "--json", f"{tmp_path}/out.json", "--only", *parts]
    )
    assert runner.main() == 1

    died, hung, last = json.loads((tmp_path / "out.json").read_bytes())["parts"].values()
    assert [part["status"] for part in (died, hung, last)] == ["failed", "failed", "passed"]
    assert died["first_audio_s"] == 1 and "Segmentation fault" in died["errors"]["the part"]
    assert "stopped after 3 s" in hung["errors"]["the part"]
    assert list(json.loads((tmp_path / "earlier.json").read_bytes())["parts"]) == parts[:2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--only", "llama"], "there is no part 'llama'"),
        (["--device", "cuda:99"], "give --device cpu --tiny"),
        (["--device", "tpu"], "the device must be cpu, cuda or cuda:N"),
        (["--device", "cpu", "--json", "/no/such/folder/out.json"], "cannot write"),
    ],
)
def test_bad_flags_are_named(flags, cause):
    result = gpu_check(sys.executable, *flags)
    assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


def test_a_python_that_lacks_packages_is_told_which(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    result = gpu_check(tmp_path / "bin" / "python")
    assert result.returncode == 1 and "lacks torch, numpy, onnx" in result.stderr
