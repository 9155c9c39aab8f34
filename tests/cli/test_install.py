"""The built wheel, in a new environment outside the checkout."""

import subprocess
import sys

from helpers.support import ROOT


def test_the_wheel_gives_the_client_alone_and_with_its_extra_a_server_without_torch(
    server, client, tmp_path
):
    def run(program, *args, check=True):
        command = [tmp_path / "env" / "bin" / program, *args]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert not (check and result.returncode), result.stderr
        return result

    def installed():
        return {
            line.split("==")[0].lower()
            for line in run("pip", "list", "--format=freeze").stdout.split()
        }

    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    (wheel,) = tmp_path.glob("*.whl")

    run("pip", "install", "--no-compile", wheel)
    assert not installed() & {"onnxruntime", "nvidia-pytriton", "piper-tts", "torch"}
    run("tritone", "say", "Hello there.", "--url", server.address(), "-o", "remote.wav")
    assert "pip install 'tritone[server]'" in run("tritone", "serve", check=False).stderr
    assert (
        "onnxruntime is missing: pip install 'tritone[server]'"
        in run("tritone", "doctor", check=False).stdout
    )

    run("pip", "install", "--no-compile", f"{wheel}[server]")
    assert "torch" not in installed()
    assert (
        run("tritone", "say", "Hello there.", "-o", "own.wav").stderr == ""
    )  # so it did not fall back
    assert all((tmp_path / name).stat().st_size > 20_000 for name in ("remote.wav", "own.wav"))
