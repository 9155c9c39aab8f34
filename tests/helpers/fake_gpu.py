"""A machine with NVIDIA GPUs, as far as a process can tell without running anything on them."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

LIBCUDA = r"""
#include <stdio.h>
static const int capabilities[] = {CAPABILITIES};
int cuInit(unsigned flags) { return INIT_STATUS; }
int cuDriverGetVersion(int *version) { *version = CUDA; return 0; }
int cuDeviceGetCount(int *count) { *count = sizeof capabilities / sizeof *capabilities; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Fake GPU %d", device); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute != 75 && attribute != 76) return 1;
    *value = attribute == 75 ? capabilities[device] / 10 : capabilities[device] % 10;
    return 0;
}
"""


def write_libcuda(folder, cuda, capabilities, init_status=0):
    """`cuda` is as the driver gives it: 12040 for 12.4. A capability of 8.6 is 86."""
    library = folder / "libcuda.so.1"
    macros = {
        "CUDA": cuda,
        "CAPABILITIES": ",".join(map(str, capabilities)),
        "INIT_STATUS": init_status,
    }
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    subprocess.run(
        ["cc", "-shared", "-fPIC", *flags, "-o", library, "-xc", "-"],
        input=LIBCUDA,
        text=True,
        check=True,
    )
    return library


def write_torch(folder, cuda):
    """A package that says which CUDA it was built for, and fails if it is imported."""
    package = folder / "torch"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise AssertionError('torch was imported')\n")
    (package / "version.py").write_text(
        f"debug = False\ncuda: Optional[str] = {cuda!r}\nhip: Optional[str] = None\n"
    )


def write_tensorrt(folder, cuda):
    """As its wheels leave it, or for None as NVIDIA's container has it."""
    (folder / "tensorrt.py").write_text("raise AssertionError('TensorRT was imported')\n")
    name = f"tensorrt_cu{cuda}" if cuda else "tensorrt"
    record = folder / f"{name}-10.15.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 10.15\n")


def pretend(monkeypatch, folder, cuda=13000, capabilities=(90,), torch="13.0", tensorrt=13):
    """For this process, and for the Python processes that it starts."""
    library = write_libcuda(folder, cuda, capabilities)
    write_torch(folder, torch)
    write_tensorrt(folder, tensorrt)
    monkeypatch.setattr("tritone_backend.runtimes.gpu.driver._LIBRARY", str(library))
    monkeypatch.syspath_prepend(folder)
    for module in ("torch", "tensorrt"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def write_nvidia_smi(folder, driver, capabilities):
    """With no capabilities it refuses that field, as drivers before 510 do."""
    refusal = "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2"
    listing = f"printf '%s\\n' {shlex.join(capabilities)}" if capabilities else refusal
    write_script(
        folder / "nvidia-smi",
        f"""case $1 in
        -L) echo 'GPU 0: Fake GPU (UUID: GPU-0)' ;;
        --query-gpu=driver_version) echo {driver} ;;
        --query-gpu=compute_cap) {listing} ;;
        esac""",
    )


def write_script(path: Path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
