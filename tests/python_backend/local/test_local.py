"""The client's methods on the engine in this process."""

import inspect
import subprocess
import sys

import pytest

from helpers import fake_gpu
from helpers.rig import Rig
from helpers.support import SENTENCE, clip_samples, same_speech
from tritone import FLUSH, Client, InvalidError
from tritone_backend import LocalEngine
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings

# A filter in the kernel kills the process if any of its threads, in Python or not, asks for a socket.
OFFLINE = """
import ctypes, platform, struct, sys
number = {"x86_64": 41, "aarch64": 198}[platform.machine()]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (0x06, 0, 0, 0x80000000), (0x06, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, program = ctypes.CDLL(None).prctl, struct.pack("HP", len(steps), ctypes.addressof(code))
assert prctl(38, 1, 0, 0, 0) == 0 == prctl(22, 2, program, 0, 0)
sys.modules.update(dict.fromkeys(["torch", "grpc", "tritonclient", "triton_python_backend_utils"]))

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
socket.socket()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs seccomp")
def test_a_built_bundle_clones_and_speaks_with_no_torch_no_triton_and_no_socket(
    tiny_pocket, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path))
    clip_samples(clip := tmp_path / "clip.wav", 2)
    command = [sys.executable, "-c", OFFLINE, tiny_pocket.bundle.folder, clip, tmp_path / "out.wav"]
    result = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)
    assert (result.stdout, result.returncode) == ("spoke\n", -31), (
        result.stderr
    )  # the last line shows that it works


def test_it_has_the_clients_methods():
    for name in (name for name in vars(Client) if not name.startswith("_")):
        assert (
            inspect.signature(getattr(LocalEngine, name)).parameters
            == inspect.signature(getattr(Client, name)).parameters
        )


def test_streams_speak_flush_cancel_and_fail_as_the_clients_do(bundle):
    def failing():
        yield "One "
        raise KeyError("the LLM")

    with LocalEngine(bundle, Settings(slots=1)) as engine:
        assert same_speech(engine.speak(iter(SENTENCE), seed=1), Rig(bundle).say(SENTENCE).speech)
        assert [chunk.flushed for chunk in engine.stream([FLUSH])] == [True, False]
        with engine.stream(SENTENCE * 50) as stream:
            next(stream)
        assert list(stream) == []
        for text, error in ((failing(), KeyError), ([b"bytes"], InvalidError)):
            with pytest.raises(error):
                engine.speak(text)
        assert engine.speak("Yes.").reason == "complete"  # so the one slot came back each time


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (Settings(device="cuda"), ("tensorrt", "cuda:0")),
        (Settings(runtime="tensorrt"), ("tensorrt", "cuda:0")),
        (Settings(runtime="torch"), ("torch", "cuda:0")),
        (None, ("", "")),  # which is ONNX Runtime on the CPU
    ],
)
def test_it_takes_a_gpu_as_serve_does_but_only_when_asked(
    bundle, monkeypatch, tmp_path, asked, expected
):
    loaded = []

    def load_on_the_cpu(bundle, settings):
        loaded.append((settings.runtime, settings.device))
        return load_stages(bundle, Settings())

    fake_gpu.pretend(monkeypatch, tmp_path)
    monkeypatch.setattr("tritone_backend.local.engine.load_stages", load_on_the_cpu)
    LocalEngine(bundle, asked).close()
    assert loaded == [expected]


def test_a_gpu_that_is_not_there_is_an_error_and_not_the_cpu(bundle):
    with pytest.raises(ValueError, match="cuda:99 needs an NVIDIA GPU"):
        LocalEngine(bundle, Settings(device="cuda:99"))
