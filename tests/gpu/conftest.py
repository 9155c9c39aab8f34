"""Fixtures for `./run test --gpu`.

What is slow to make is kept in .gpu_cache, where `--prepare` puts it ahead of time.
"""

import os
from functools import cache

import pytest
from huggingface_hub import constants

from helpers.stage_checks import HUB_IDS
from helpers.support import ROOT
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.runtimes.hardware import usable_gpus
from tritone_bench.random_models.stand_ins import StandIn
from tritone_build.bundler import build

CACHE = ROOT / ".gpu_cache"


@cache
def model(name):
    """The built-in voice, or another model at full size with random weights, and two voices."""
    if name == "builtin":
        return build(name)
    return StandIn.of(name).bundle()


def pytest_collection_finish(session):
    if not session.config.getoption("gpu"):
        return
    os.environ["TRITONE_HOME"] = str(CACHE)
    if session.config.getoption("prepare"):
        prepare()
    elif (CACHE / "prepared").exists():
        constants.HF_HUB_OFFLINE = True


def prepare():
    from tritone_loadtest.scoring.recogniser import Recogniser

    Recogniser()
    model("builtin")
    for name, hub_id in HUB_IDS.items():
        model(name)
        try:
            build(hub_id)
        except BundleError as error:
            print(f"\nThe published weights will not be tested: {error}")
    (CACHE / "prepared").touch()
    pytest.exit("Prepared: `./run test --gpu` now needs no network.", 0)


@pytest.fixture(scope="session", autouse=True)
def home():
    if not usable_gpus("torch"):
        pytest.skip("there is no NVIDIA GPU here that torch can use")


@pytest.fixture(scope="session")
def models(home):
    return model
