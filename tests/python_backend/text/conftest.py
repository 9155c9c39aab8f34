import pytest


@pytest.fixture
def rig(bundle, new_rig):
    return new_rig(bundle)
