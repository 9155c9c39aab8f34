"""Fixtures for the tests that compare our models with their reference packages."""

import shutil

import pytest

from tritone_backend.runtimes.gpu import torch as torch_runtime
from tritone_backend.runtimes.onnx import stage as onnx_runtime


@pytest.fixture
def logits_are_returned(monkeypatch):
    """Makes the runtimes return the logits, which they usually leave unread."""
    monkeypatch.setattr(onnx_runtime, "UNREAD", None)
    monkeypatch.setattr(torch_runtime, "UNREAD", None)


@pytest.fixture
def copy_of(tmp_path):
    """Copies a checkpoint's folder, so that the test can change it."""

    def copy(folder):
        return shutil.copytree(folder, tmp_path / "checkpoint")

    return copy
