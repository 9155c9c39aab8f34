"""A program written against a release keeps working: no name is removed or changed."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

from data.released import interface
from helpers.serving import serving
from helpers.support import ROOT
from tritone import Client
from tritone_backend.settings import Settings

RELEASES = sorted(path.parent for path in ROOT.glob("tests/data/released/*/interface.json"))
assert RELEASES, "no release is pinned, so these tests would all be skipped"

# Runs with a release's own client first on its path.
OLD_PROGRAM = """
import json, sys
import tritone

with tritone.Client(sys.argv[1]) as client:
    with client.stream(["Please ", "stay.", tritone.FLUSH, " Thank you."], seed=1) as stream:
        chunks = list(stream)
    try:
        client.speak("Hello.", speed=100)
    except tritone.InvalidError as error:
        refusal = str(error)
    result = {
        "file": tritone.__file__,
        "words": [word.text for chunk in chunks for word in chunk.words],
        "samples": sum(len(chunk.audio) for chunk in chunks),
        "flushes": sum(chunk.flushed for chunk in chunks),
        "reason": chunks[-1].reason,
        "refusal": refusal,
        "voices": [voice.name for voice in client.voices()],
    }
print(json.dumps(result))
"""


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def promised(release):
    return json.loads((release / "interface.json").read_bytes())


@pytest.fixture(scope="module")
def running(release, tmp_path_factory):
    """Today's `tritone serve`, on the release's smallest bundle."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(release / "files.tar.xz") as archive:
        members = [member for member in archive if member.name.startswith("bundles/pocket/")]
        archive.extractall(folder, members, filter="data")
    with serving("--model", folder / "bundles" / "pocket", "--slots=1", "--device=cpu") as gateway:
        yield gateway


def assert_all_kept(then, now):
    assert then, "the release pinned nothing"
    lost = [fact for fact in then if fact not in now]
    assert not lost, "no longer true:\n" + "\n".join(lost)


def test_commands_keep_their_flags_choices_and_defaults(promised):
    assert_all_kept(promised["commands"], interface.commands())


def test_public_imports_keep_their_members_and_signatures(promised):
    assert_all_kept(promised["imports"], interface.imports())


def test_the_source_still_names_each_environment_variable(promised):
    assert_all_kept(promised["variables"], interface.variables())


def test_each_setting_is_still_read_from_its_variable(promised, monkeypatch):
    for variable, text in promised["settings"]["environment"].items():
        monkeypatch.setenv(variable, text)
    assert Settings.read({}) == Settings(**promised["settings"]["fields"])


def test_the_public_triton_models_keep_their_tensors(promised, running):
    assert_all_kept(promised["tensors"], interface.tensors(running))


def test_metrics_keep_their_names_kinds_and_labels(promised, running):
    assert_all_kept(promised["metrics"], interface.metrics(running))


def test_a_stream_takes_each_option(promised, running):
    """An unknown option is refused even where it is null, which stands for the default."""
    with Client(running.grpc) as client:
        said = client.speak("", **dict.fromkeys(promised["options"]))
    assert said.reason == "complete"


def test_the_gateway_keeps_its_routes_and_their_fields(promised, running):
    assert_all_kept(promised["routes"], interface.routes(running))


def test_the_gateway_serves_each_page(promised, running):
    served = [path for path in promised["pages"] if interface.get(running, path).status_code == 200]
    assert_all_kept(promised["pages"], served)


def test_the_gateway_accepts_each_websocket(promised, running):
    for path in promised["websockets"]:
        with running.socket(path) as socket:
            assert socket.response.status_code == 101


def test_the_released_client_speaks_to_this_server(release, server, client, tmp_path):
    archived = subprocess.run(
        ["git", "archive", release.name, "client"], cwd=ROOT, capture_output=True
    )
    if archived.returncode:
        pytest.skip("this copy lacks the release's commit, which holds its client")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extractall(tmp_path, filter="data")

    printed = subprocess.check_output(
        [sys.executable, "-c", OLD_PROGRAM, server.address()],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "client")},
    )

    result = json.loads(printed)
    assert result["file"].startswith(str(tmp_path))
    assert result["words"] == ["Please", "stay.", "Thank", "you."]
    assert result["samples"] > 22_050
    assert result["flushes"] == 1
    assert result["reason"] == "complete"
    assert "speed" in result["refusal"]
    assert result["voices"] == ["default"]
