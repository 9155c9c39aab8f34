"""Finding and starting `tritonserver`, and what a user is told when that fails."""

import os
import platform
import shlex
import socket
import sys
import sysconfig
from dataclasses import replace

import pytest
import tritonclient.grpc as triton

from helpers import fake_gpu
from helpers.support import SENTENCE, same_speech
from tritone import Client
from tritone_backend.launcher.binary import LaunchError, find_triton
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings


def assert_launch_fails(cause, settings, **options):
    with pytest.raises(LaunchError, match=cause), launch(settings, **options):
        pass


def put_tritonserver_on_path(monkeypatch, folder, script):
    """NVIDIA's container has its own `tritonserver` on PATH."""
    fake_gpu.write_script(folder / "tritonserver", script)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def test_inline_stages_speak_the_same_from_one_model_with_the_triton_on_path(
    bundle, client, tmp_path, monkeypatch
):
    wheel = find_triton(tmp_path)
    library_path = shlex.quote(wheel.environment["LD_LIBRARY_PATH"])
    run_wheel = f'LD_LIBRARY_PATH={library_path} exec {shlex.join(wheel.command)} "$@"'
    put_tritonserver_on_path(monkeypatch, tmp_path, f'touch "$0.ran"; {run_wheel}')

    with (
        launch(Settings(str(bundle.folder), inline_stages=True)) as server,
        Client(server.address()) as inline,
        triton.InferenceServerClient(server.address()) as stock_client,
    ):
        speech = inline.speak(SENTENCE, seed=3)
        models = stock_client.get_inference_statistics().model_stats

    assert same_speech(speech, client.speak(SENTENCE, seed=3))
    assert [model.name for model in models] == ["tts", "voices"]
    assert (tmp_path / "tritonserver.ran").exists()


@pytest.mark.parametrize("protocol", ["grpc", "http", "metrics"])
def test_a_port_that_is_taken_is_named(protocol):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ports = {"grpc": 0}
        ports[protocol] = port

        cause = f"port {port} .*--{protocol}-port.*already in use"
        assert_launch_fails(cause, Settings(), ports=ports)


def test_a_model_that_fails_to_load_is_named(tmp_path):
    empty_bundle = Settings(str(tmp_path), inline_stages=True)

    assert_launch_fails(r"failed to load 'tts'.*manifest\.json", empty_bundle)


def test_a_gpu_that_is_not_there_is_named_before_triton_starts():
    assert_launch_fails("^tensorrt on cuda:99 needs an NVIDIA GPU", Settings(device="cuda:99"))


@pytest.mark.parametrize(
    ("fact", "value", "cause"),
    [
        ("system", "Darwin", "Linux only, and this is Darwin"),
        ("libc_ver", ("glibc", "2.31"), "glibc 2.35 or newer, and this system has glibc 2.31"),
        ("libc_ver", ("", ""), "another C library"),
    ],
)
def test_on_a_system_that_the_wheel_is_not_for_it_says_why(
    monkeypatch, tmp_path, fact, value, cause
):
    monkeypatch.setattr(platform, fact, lambda: value)

    with pytest.raises(LaunchError, match=cause):
        find_triton(tmp_path)


def test_a_python_with_no_shared_library_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_config_var", lambda name: None)
    monkeypatch.setattr(sys, "base_prefix", "/none")

    with pytest.raises(LaunchError, match="shared libpython"):
        find_triton(tmp_path)


def test_settings_reach_a_model_by_environment_and_its_parameters_win(monkeypatch):
    settings = Settings("/some/bundle", slots=7, idle_timeout_s=1.5, inline_stages=True)
    for name, value in settings.environment().items():
        monkeypatch.setenv(name, value)

    assert Settings.read({"slots": "9"}) == replace(settings, slots=9)

    monkeypatch.delenv("TRITONE_BUNDLE")
    with pytest.raises(ValueError, match="tritone build builtin"):
        Settings.read({})


@pytest.mark.parametrize(
    ("users_visible_gpus", "device", "expected"),
    [
        (None, "", "'0' as cuda:0"),
        (None, "cuda:1", "'1' as cuda:0"),
        ("3,2", "cuda", "'3' as cuda:0"),
        ("3, 2", "cuda:1", "'2' as cuda:0"),
        ("GPU-8932f937,MIG-1c4e2b70", "cuda:1", "'MIG-1c4e2b70' as cuda:0"),
        (None, "cpu", "'' as cpu"),
        ("3,2", "cpu", "'' as cpu"),
    ],
)
def test_triton_sees_the_chosen_gpu_and_no_other(
    monkeypatch, tmp_path, users_visible_gpus, device, expected
):
    fake_gpu.pretend(monkeypatch, tmp_path, capabilities=[90, 90])
    report_and_exit = """echo "sees '${CUDA_VISIBLE_DEVICES-all}' as $TRITONE_DEVICE" """
    put_tritonserver_on_path(monkeypatch, tmp_path, report_and_exit)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if users_visible_gpus:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", users_visible_gpus)

    assert_launch_fails(f"sees {expected}", Settings(runtime="torch", device=device))
