"""How a command gets the optional packages that it needs.

`./run` installs only the server, and reads none of a command's arguments. A command that needs
more names the extra here. Its process is then replaced by `./run --with-extra EXTRA ARGS...`, which
installs the extra and starts the command again. The process id never changes, so signals and the
exit status pass as usual.

A command therefore names its extras before it does anything else: before it reads a file, which
may be a pipe, and before it downloads, prints or starts anything. It also names those that only
its child processes import.
"""

import os
import shutil
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from tritone_backend.launcher.install_hint import install_hint

from .errors import UsageError
from .model import settings_for_this_machine

# `./run` sets these three variables.
_RUN_SCRIPT = "TRITONE_RUN_SCRIPT"
_RUN_PID = "TRITONE_RUN_PID"
_RUN_EXTRAS = "TRITONE_RUN_EXTRAS"  # the extras that it has installed, with spaces between them

# The modules that show whether each extra is installed. A hint for a missing module names the first
# extra that lists it.
_MODULES = {
    "build": ["torch"],
    "tensorrt": ["torch", "tensorrt"],
    "tensorrt-rtx": ["torch", "tensorrt_rtx"],
    "locust": ["locust", "matplotlib", "prometheus_client"],
    "loadtest": ["torch", "transformers", "jiwer", "soundfile", "soxr", "speechmos"],
    "makers": ["torch", "librosa"],
}


def prefer(extra: str) -> None:
    """Under `./run`, installs the extra and starts the command again. Elsewhere it does nothing."""
    if not _run_can_install(extra):
        return

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and `exec` would keep that.
    script = os.environ[_RUN_SCRIPT]
    os.execvp("bash", ["bash", script, "--with-extra", extra, *sys.argv[1:]])


def require(extra: str) -> None:
    """Like `prefer`, but raises UsageError, with the command to type, if the extra is missing."""
    prefer(extra)
    for module in _MODULES[extra]:
        if find_spec(module) is None:
            raise UsageError(f"this needs {module}: {install_hint(extra)}")


def prefer_for_model(model: str, *, runtime: str = "", device: str = "") -> None:
    """Under `./run`, installs what it takes to build this model and to run it on this machine.

    `runtime` and `device` are as the flags give them. A command that runs no model, or runs it only
    on the CPU, gives the device "cpu".
    """
    if not _is_under_run():
        return

    demands_gpu = device.startswith("cuda") or runtime == "tensorrt"
    if demands_gpu and not has_usable_gpu(runtime or "tensorrt"):
        # This raises the reason, before gigabytes that could not be used are installed.
        settings_for_this_machine(runtime=runtime, device=device)

    may_use_tensorrt = runtime in ("", "tensorrt") and device != "cpu"
    if may_use_tensorrt and _run_can_install("tensorrt") and has_usable_gpu("tensorrt"):
        prefer("tensorrt")
    if _run_can_install("build") and (runtime == "torch" or _needs_export(model)):
        prefer("build")


def has_usable_gpu(runtime: str) -> bool:
    """Whether this runtime could run on a GPU here, once it is installed."""
    if not shutil.which("nvidia-smi"):
        return False  # This spares a machine with no NVIDIA driver the slow import below.

    from tritone_backend.runtimes.hardware import usable_gpus

    return bool(usable_gpus(runtime))


def hint_for_module(module: str) -> str:
    """The command that installs a module that could not be imported."""
    if module in ("resemblyzer", "kokoro_onnx"):  # Their own requirements conflict with ours.
        return f"{sys.executable} -m pip install --no-deps {module}"
    for extra, modules in _MODULES.items():
        if module in modules:
            return install_hint(extra)
    return install_hint("server")


def _is_under_run() -> bool:
    """Whether `./run` started this very process. A child inherits the variables, but not the id."""
    return os.environ.get(_RUN_PID) == str(os.getpid())


def _run_can_install(extra: str) -> bool:
    return _is_under_run() and extra not in os.environ[_RUN_EXTRAS].split()


def _needs_export(model: str) -> bool:
    """Whether the model is a checkpoint, whose graphs torch must export."""
    if model == "builtin":
        return False

    from tritone_backend.bundles.delivery.layout import is_pushed
    from tritone_backend.bundles.manifest import MANIFEST
    from tritone_build.checkpoints.kokoro import is_kokoro  # Its graphs come with Tritone.

    return not (is_pushed(model) or Path(model, MANIFEST).exists() or is_kokoro(model))
