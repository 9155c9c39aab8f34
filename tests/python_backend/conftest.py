import pytest

from helpers.shared_stages import SharedStages


@pytest.fixture(scope="session")
def new_rig():
    """Makes a rig for a bundle, without loading its stages again."""
    return SharedStages().rig
