"""The command that adds an extra. tests/cli/test_install.py runs one."""

import json
import shlex
import sys

import pytest

from tritone_backend.launcher.install_hint import install_hint


@pytest.fixture
def record(tmp_path, monkeypatch):
    """The file where pip notes what it installed from, in an install that hides the real one."""
    folder = tmp_path / "tritone-0.1.0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: tritone\nVersion: 0.1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    return folder / "direct_url.json"


@pytest.mark.parametrize(("editable", "flags"), [(True, ["--editable"]), (False, [])])
def test_the_hint_names_the_checkout_that_was_installed(record, tmp_path, editable, flags):
    checkout = tmp_path / "my checkout"
    checkout.mkdir()
    record.write_text(json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": editable}}))

    command = shlex.split(install_hint("build"))

    assert command == [sys.executable, "-m", "pip", "install", *flags, f"{checkout}[build]"]


@pytest.mark.parametrize("url", [None, "file:///since/removed", "https://git.example/"])
def test_with_no_checkout_at_hand_the_hint_says_to_use_a_clone(record, url):
    if url:
        record.write_text(json.dumps({"url": url}))

    assert install_hint("build").startswith('pip install ".[build]" in a clone')
