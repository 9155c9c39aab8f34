"""The client's methods on the engine in this process."""

import inspect
import signal
import subprocess
import sys

import pytest

from helpers import fake_gpu
from helpers.rig import Rig
from helpers.support import SENTENCE, clip_samples, same_speech
from tritone import FLUSH, Client, InvalidError
from tritone_backend import LocalEngine
from tritone_backend.settings import Settings
from tritone_backend.stages import Stages

# These ask about a server, or act on one, and an engine in the caller's own process has none.
OPERATORS_METHODS = {"status", "probe", "drain", "resume"}

# A filter in the kernel kills this program if any thread, in Python or not, asks for a socket.
OFFLINE_PROGRAM = """
import ctypes, platform, struct, sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}[platform.machine()]
instructions = [
    (0x20, 0, 0, 0),  # load the system call's number
    (0x15, 0, 1, SOCKET_CALL),  # skip the next instruction unless it is socket()
    (0x06, 0, 0, 0x80000000),  # kill the process
    (0x06, 0, 0, 0x7FFF0000),  # allow the call
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
program = struct.pack("HP", len(instructions), ctypes.addressof(code))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
assert prctl(22, 2, program, 0, 0) == 0  # PR_SET_SECCOMP

for name in ["torch", "grpc", "tritonclient", "triton_python_backend_utils"]:
    sys.modules[name] = None  # so that importing it fails

from tritone_backend import LocalEngine
from tritone_cli.__main__ import main

bundle, clip, out = sys.argv[1:]
with LocalEngine(bundle) as engine:
    engine.add_voice("cy", clip)
    assert engine.speak("Hello there.", voice="cy").duration_s > 0.3
sys.argv[1:] = ["say", "Hello there.", "--local", "--model", bundle, "-o", out]
assert main() == 0
print("spoke", flush=True)

import socket
socket.socket()  # shows that the filter works
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs seccomp")
def test_a_built_bundle_clones_and_speaks_with_no_torch_no_triton_and_no_socket(
    tiny_pocket, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path))
    clip = tmp_path / "clip.wav"
    clip_samples(clip, 2)

    arguments = [tiny_pocket.bundle.folder, clip, tmp_path / "out.wav"]
    command = [sys.executable, "-c", OFFLINE_PROGRAM, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)

    assert result.stdout == "spoke\n", result.stderr
    assert result.returncode == -signal.SIGSYS, result.stderr


def test_it_has_the_clients_methods():
    public = {name for name in vars(Client) if not name.startswith("_")}
    assert "speak" in public

    for name in public - OPERATORS_METHODS:
        ours = inspect.signature(getattr(LocalEngine, name))
        clients = inspect.signature(getattr(Client, name))
        assert ours.parameters == clients.parameters


def test_streams_speak_flush_cancel_and_fail_as_the_clients_do(bundle):
    def failing_text():
        yield "One "
        raise KeyError("the LLM")

    # With one slot, each step also shows that the one before gave its slot back.
    with LocalEngine(bundle, Settings(slots=1)) as engine:
        letter_by_letter = engine.speak(iter(SENTENCE), seed=1)
        assert same_speech(letter_by_letter, Rig(bundle, slots=1).say(SENTENCE).speech)

        assert [chunk.flushed for chunk in engine.stream([FLUSH])] == [True, False]

        with engine.stream(SENTENCE * 50) as stream:
            next(stream)
        assert list(stream) == []

        with pytest.raises(KeyError):
            engine.speak(failing_text())
        with pytest.raises(InvalidError):
            engine.speak([b"bytes"])

        assert engine.speak("Yes.").reason == "complete"


@pytest.mark.parametrize(
    ("asked", "runtime", "device"),
    [
        (Settings(device="cuda"), "tensorrt", "cuda:0"),
        (Settings(runtime="tensorrt"), "tensorrt", "cuda:0"),
        (Settings(runtime="torch"), "torch", "cuda:0"),
        (None, "", ""),  # which is ONNX Runtime on the CPU
    ],
)
def test_it_takes_a_gpu_as_serve_does_but_only_when_asked(
    bundle, monkeypatch, tmp_path, asked, runtime, device
):
    loaded = []

    def load_nothing(bundle, settings):
        loaded.append((settings.runtime, settings.device))
        return Stages(None, None, None)

    fake_gpu.pretend(monkeypatch, tmp_path)
    monkeypatch.setattr("tritone_backend.local.engine.load_stages", load_nothing)
    LocalEngine(bundle, asked).close()

    assert loaded == [(runtime, device)]


def test_a_gpu_that_is_not_there_is_an_error_and_not_the_cpu(bundle):
    with pytest.raises(ValueError, match="cuda:99 needs an NVIDIA GPU"):
        LocalEngine(bundle, Settings(device="cuda:99"))
