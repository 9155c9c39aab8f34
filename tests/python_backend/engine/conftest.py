"""Loading a model's stages takes longer than most of these tests, so they share what they can."""

from functools import partial

import pytest

from helpers.rig import Rig
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings


@pytest.fixture(scope="session")
def builtin_stages(bundle):
    """The built-in voice's stages, with four slots. Only one engine may use them at a time."""
    return load_stages(bundle, Settings(slots=4, float32=True))


@pytest.fixture
def make_rig(bundle, builtin_stages):
    """Makes a new engine on the shared stages, with `Rig`'s other arguments."""
    return partial(Rig, bundle, stages=builtin_stages)


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture(scope="session")
def alone():
    """Speaks a text with no other stream open, on stages of its own, and remembers the caller."""
    stages = {}
    callers = {}

    def say(bundle, text, **options):
        model = bundle.sha256
        if model not in stages:
            stages[model] = load_stages(bundle, Settings(slots=1, float32=True))

        request = (model, text, *sorted(options.items()))
        if request not in callers:
            callers[request] = Rig(bundle, slots=1, stages=stages[model]).say(text, **options)
        return callers[request]

    return say
