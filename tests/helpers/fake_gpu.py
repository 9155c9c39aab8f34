"""A machine with NVIDIA GPUs, as far as a process can tell without running anything on them."""

import os
import shlex
import subprocess
import sys

LIBCUDA_SOURCE = r"""
#include <stdio.h>

static const int capabilities[] = {CAPABILITIES};

int cuInit(unsigned flags) { return INIT_STATUS; }

int cuDriverGetVersion(int *version) {
    *version = CUDA;
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = sizeof capabilities / sizeof *capabilities;
    return 0;
}

int cuDeviceGet(int *device, int index) {
    *device = index;
    return 0;
}

int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "Fake GPU %d", device);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
    if (attribute == CAPABILITY_MAJOR) *value = capabilities[device] / 10;
    else if (attribute == CAPABILITY_MINOR) *value = capabilities[device] % 10;
    else return 1;
    return 0;
}
"""

TORCH_VERSION_SOURCE = """\
debug = False
cuda: Optional[str] = {cuda!r}
hip: Optional[str] = None
"""


def pretend(monkeypatch, folder, cuda=13000, capabilities=(90,), torch="13.0", tensorrt=13):
    """Gives a driver, a torch and a TensorRT to this process and to the Pythons that it starts.

    `cuda` is the driver's version of CUDA. `torch` and `tensorrt` are those that each is built for.
    """
    library = write_libcuda(folder, cuda, capabilities)
    write_torch(folder, torch)
    write_tensorrt(folder, tensorrt)

    monkeypatch.setattr("tritone_backend.runtimes.gpu.driver._LIBRARY", str(library))
    monkeypatch.syspath_prepend(folder)
    for module in ("torch", "tensorrt"):
        monkeypatch.delitem(sys.modules, module, raising=False)

    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def write_libcuda(folder, cuda, capabilities, init_status=0):
    """Compiles a driver. It gives CUDA 12.4 as 12040, and a compute capability of 8.6 as 86."""
    library = folder / "libcuda.so.1"
    macros = [
        f"-DCUDA={cuda}",
        f"-DCAPABILITIES={','.join(map(str, capabilities))}",
        f"-DINIT_STATUS={init_status}",
    ]
    command = ["cc", "-shared", "-fPIC", *macros, "-o", library, "-xc", "-"]
    subprocess.run(command, input=LIBCUDA_SOURCE, text=True, check=True)
    return library


def write_torch(folder, cuda):
    """Writes a package that says which CUDA it was built for, and fails if it is imported."""
    package = folder / "torch"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("raise AssertionError('torch was imported')\n")
    (package / "version.py").write_text(TORCH_VERSION_SOURCE.format(cuda=cuda))


def write_tensorrt(folder, cuda):
    """Writes TensorRT as its wheels leave it, or for None as NVIDIA's container has it."""
    (folder / "tensorrt.py").write_text("raise AssertionError('TensorRT was imported')\n")

    distribution = f"tensorrt_cu{cuda}" if cuda else "tensorrt"
    record = folder / f"{distribution}-10.15.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: {distribution}\nVersion: 10.15\n")


def write_nvidia_smi(folder, driver, capabilities):
    """With no capabilities it refuses to give that field, as drivers before 510 do."""
    if capabilities:
        give_capabilities = f"printf '%s\\n' {shlex.join(capabilities)}"
    else:
        give_capabilities = "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2"

    script = f"""case $1 in
        -L) echo 'GPU 0: Fake GPU (UUID: GPU-0)' ;;
        --query-gpu=driver_version) echo {driver} ;;
        --query-gpu=compute_cap) {give_capabilities} ;;
        esac"""
    write_script(folder / "nvidia-smi", script)


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
