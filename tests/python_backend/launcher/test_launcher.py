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


def test_inline_stages_speak_the_same_from_one_model_with_the_triton_on_path(
    bundle, client, tmp_path, monkeypatch
):
    command, environment = find_triton(tmp_path)
    script = tmp_path / "tritonserver"  # stands where NVIDIA's container has its own
    library_path = shlex.quote(environment["LD_LIBRARY_PATH"])
    script.write_text(
        f'#!/bin/sh\ntouch "$0.ran"\nLD_LIBRARY_PATH={library_path} exec {shlex.join(command)} "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with (
        launch(Settings(str(bundle.folder), inline_stages=True)) as server,
        Client(server.address()) as inline,
    ):
        assert same_speech(inline.speak(SENTENCE, seed=3), client.speak(SENTENCE, seed=3))
        models = triton.InferenceServerClient(server.address()).get_model_repository_index().models
    assert [model.name for model in models] == ["tts", "voices"]
    assert (tmp_path / "tritonserver.ran").exists()


@pytest.mark.parametrize("protocol", ["grpc", "http", "metrics"])
def test_a_port_that_is_taken_is_named(protocol):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(LaunchError, match=f"port {port} .*--{protocol}-port.*already in use"):
            launch(Settings(), ports={"grpc": 0} | {protocol: port}).__enter__()


def test_a_model_that_fails_to_load_is_named(tmp_path):
    with pytest.raises(LaunchError, match=r"failed to load 'tts'.*manifest\.json"):
        launch(Settings(str(tmp_path), inline_stages=True)).__enter__()


@pytest.mark.parametrize(
    ("patches", "why"),
    [
        ([(platform, "system", lambda: "Darwin")], "Linux only, and this is Darwin"),
        (
            [(platform, "libc_ver", lambda: ("glibc", "2.31"))],
            "glibc 2.35 or newer, and this system has glibc 2.31",
        ),
        ([(platform, "libc_ver", lambda: ("", ""))], "another C library"),
        (
            [(sysconfig, "get_config_var", lambda name: None), (sys, "base_prefix", "/none")],
            "shared libpython",
        ),
    ],
)
def test_where_the_wheel_cannot_run_it_says_why(monkeypatch, tmp_path, patches, why):
    for patch in patches:
        monkeypatch.setattr(*patch)
    with pytest.raises(LaunchError, match=why):
        find_triton(tmp_path)


def test_settings_reach_a_model_by_environment_and_its_parameters_win(monkeypatch):
    settings = Settings("/some/bundle", 7, 1.5, inline_stages=True)
    for name, value in settings.environment().items():
        monkeypatch.setenv(name, value)
    assert Settings.read({"slots": "9"}) == replace(settings, slots=9)
    monkeypatch.delenv("TRITONE_BUNDLE")
    with pytest.raises(ValueError, match="tritone build builtin"):
        Settings.read({})


@pytest.mark.parametrize(
    ("users", "device", "expected"),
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
def test_triton_sees_the_chosen_gpu_and_no_other(monkeypatch, tmp_path, users, device, expected):
    fake_gpu.pretend(monkeypatch, tmp_path, capabilities=[90, 90])
    fake_gpu.write_script(
        tmp_path / "tritonserver",
        """echo "sees '${CUDA_VISIBLE_DEVICES-all}' as $TRITONE_DEVICE" """,
    )
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if users:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", users)
    with pytest.raises(LaunchError, match=f"sees {expected}"):
        launch(Settings(runtime="torch", device=device)).__enter__()


def test_a_gpu_that_is_not_there_is_named_before_triton_starts():
    with pytest.raises(LaunchError, match=r"^tensorrt on cuda:99 needs an NVIDIA GPU"):
        launch(Settings(device="cuda:99")).__enter__()
