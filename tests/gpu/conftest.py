"""`./run test --gpu`. What is slow to make is kept in .gpu_cache, where `--prepare` puts it ahead of time."""

import os
from functools import cache

import pytest
from huggingface_hub import constants

import kyutai
from stage_checks import FULL_SIZE, POCKET, QWEN, hub_id
from support import ROOT
from tritone_backend.bundle import BundleError
from tritone_backend.runtimes.hardware import gpu_count
from tritone_build.bundler import build
from tritone_cli.against_maker import random_checkpoint

CACHE = ROOT / ".gpu_cache"


@cache
def model(name):
    """The built-in voice, or another model at full size with random weights."""
    if name == "builtin":
        return build(name)
    if name in (POCKET, QWEN):
        return build(str(random_checkpoint(name)))
    folder = CACHE / name
    if not (folder / "written").exists():
        (folder / "written").write_text("\n".join(voice.name for voice in kyutai.write_full_size(folder, name)))
    return build(str(folder), voices=[str(folder / voice) for voice in (folder / "written").read_text().split()])


def pytest_collection_finish(session):
    if not session.config.getoption("gpu"):
        return
    os.environ["TRITONE_HOME"] = str(CACHE)
    if not session.config.getoption("prepare"):
        constants.HF_HUB_OFFLINE = (CACHE / "prepared").exists() or constants.HF_HUB_OFFLINE
        return
    from tritone_loadtest.recogniser import Recogniser

    Recogniser()
    model("builtin")
    for name in FULL_SIZE:
        model(name)
        try:
            build(hub_id(name))
        except BundleError as error:
            print(f"\nThe published weights will not be tested: {error}")
    (CACHE / "prepared").touch()
    pytest.exit("Prepared: `./run test --gpu` now needs no network.", 0)


@pytest.fixture(scope="session", autouse=True)
def home():
    if not gpu_count():
        pytest.skip("there is no NVIDIA GPU here")


@pytest.fixture(scope="session")
def models(home):
    return model
