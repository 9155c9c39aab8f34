"""Models by hub id, through the real `huggingface_hub`, from a small hub on this machine."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from logging.handlers import BufferingHandler
from typing import NamedTuple
from urllib.parse import unquote

import pytest
import yaml
from huggingface_hub import constants
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from tritone_backend.bundles.manifest import BundleError, digest
from tritone_build.bundler import build
from tritone_build.checkpoints import pocket_published, registry
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_build.hub import fetch
from tritone_cli.commands.models import MODELS

BRANCH_COMMIT = "1234567890" * 4  # where every branch and tag of the small hub points
LARGE = "kyutai/tts-1.6b-en_fr"
LARGE_COMMIT = "f65439609986c392cb12df63938abcc550c3fb15"
LISTED_REPOS = [model.name for model in MODELS if model.name.startswith(("Qwen/", "kyutai/tts"))]


class Answer(NamedTuple):
    """The hub's answer to a request for a file."""

    status: int
    error_code: str = ""


# The small hub refuses the models of these names.
REFUSALS = {
    "gated": Answer(401, "GatedRepo"),
    "pocket-tts": Answer(401, "GatedRepo"),
    "missing": Answer(404, "RepoNotFound"),
    "moved": Answer(404, "RevisionNotFound"),
    "blocked": Answer(403),
}


class SmallHub(ThreadingHTTPServer):
    """A hub that has the same files in every repository and folder."""

    def __init__(self, paths):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files = {path.name: path for path in paths}
        self.revisions = []  # of each request so far


class HubHandler(BaseHTTPRequestHandler):
    """Answers requests for /OWNER/MODEL/resolve/REVISION/PATH."""

    def do_HEAD(self):
        self.send_head()

    def do_GET(self):
        self.wfile.write(self.send_head())

    def send_head(self):
        _, _, model, _, revision, *_, name = unquote(self.path).split("/")
        self.server.revisions.append(revision)
        content = b""
        etag = ""
        if model in REFUSALS:
            answer = REFUSALS[model]
        elif name not in self.server.files:
            answer = Answer(404, "EntryNotFound")
        else:
            answer = Answer(200)
            content = self.server.files[name].read_bytes()
            etag = digest(self.server.files[name])

        is_commit = len(revision) == len(BRANCH_COMMIT)
        self.send_response(answer.status)
        self.send_header("X-Error-Code", answer.error_code)
        self.send_header("X-Repo-Commit", revision if is_commit else BRANCH_COMMIT)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", etag)
        self.end_headers()
        return content


@pytest.fixture
def hub(tiny_large, tiny_pocket, tmp_path, monkeypatch):
    """Points `huggingface_hub` at a small hub, with an empty cache in `tmp_path`."""
    with SmallHub([*tiny_large.folder.iterdir(), *tiny_pocket.folder.rglob("*.*")]) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
        server.shutdown()


def go_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_a_model_and_a_voice_come_by_name_from_one_commit_and_then_need_no_network(
    hub, tiny_large, monkeypatch
):
    built = build("some/model@v1", voices=["actors/ada.wav"])
    assert built.voices == ["actors/ada.wav"]
    assert built.files.items() <= tiny_large.bundle.files.items()
    assert hub.revisions[0] == "v1"
    assert set(hub.revisions) == {"v1", BRANCH_COMMIT, "main"}  # The voice comes from main.

    go_offline(monkeypatch)
    assert build("some/model@v1", voices=["actors/ada.wav"]) == built


def present_presets(checkpoint):
    voices = [preset() for preset in checkpoint.presets().values()]
    return [voice.name for voice in voices if voice]


def test_pocket_goes_on_without_its_gate_leaves_out_absent_presets_and_then_needs_no_network(
    hub, tiny_pocket, monkeypatch
):
    # The hub's presets fit the tiny config, and not the published one.
    tiny_config = yaml.safe_load((tiny_pocket.folder / "config.yaml").read_bytes())
    monkeypatch.setattr(pocket_published, "config", lambda name: tiny_config)

    online = find_checkpoint("kyutai/pocket-tts/french_24l")
    assert present_presets(online) == ["alba", "jean"]
    assert "without-voice-cloning" in str(online.weights_path)
    assert "french_24l" in str(online.weights_path)

    go_offline(monkeypatch)
    offline = find_checkpoint("kyutai/pocket-tts/french_24l")
    assert offline.files == online.files
    assert present_presets(offline) == ["alba", "jean"]

    choices = "no model 'welsh' that Tritone runs: english, english_24l"
    with pytest.raises(BundleError, match=choices):
        find_checkpoint("kyutai/pocket-tts/welsh")


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("gated", "Accept its terms .* HF_TOKEN"),
        ("missing", "no such model"),
        ("moved", "no such revision"),
        ("blocked", r"refused \(403\)"),
        ("model", "nobody.wav.* from kyutai/tts-voices .* no such file"),
    ],
)
def test_a_refusal_says_what_to_do(hub, model, advice):
    with pytest.raises(BundleError, match=advice):
        build(f"some/{model}", voices=["actors/nobody.wav"])


def test_a_download_with_the_wrong_hash_is_refused(hub):
    with pytest.raises(BundleError, match="not the pinned 00"):
        fetch("some/model", "config.json", "00")


def move_to_xets_store(path, cache):
    """Does what `huggingface_hub` does after a download through Xet."""
    blob = path.resolve()
    xet_hash = "ab" * 32
    assert publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash=xet_hash, cache_dir=cache, expected_size=blob.stat().st_size
    )
    assert path.resolve() == cache / "blobs" / "ab" / xet_hash


@pytest.mark.parametrize("xet", [False, True], ids=["plain", "xet"])
@pytest.mark.parametrize("file", ["dsm_*", "ada.wav*"], ids=["weights", "voice"])
def test_a_damaged_download_is_named_with_no_network_and_the_advice_mends_it(
    hub, tmp_path, monkeypatch, file, xet
):
    def build_from_hub():
        return build("some/model", voices=["actors/ada.wav"])

    undamaged = build_from_hub()
    (path,) = tmp_path.glob(f"*/snapshots/**/{file}")
    if xet:
        move_to_xets_store(path, tmp_path)
        assert build_from_hub() == undamaged

    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-4] + b"flip")
    with monkeypatch.context() as for_a_while:
        go_offline(for_a_while)
        with pytest.raises(BundleError, match=f"{path.name} is damaged: delete {path.resolve()},"):
            build_from_hub()

    path.resolve().unlink()
    assert build_from_hub() == undamaged


@pytest.mark.parametrize("repo", LISTED_REPOS)
def test_a_listed_model_comes_from_one_fixed_commit_and_then_the_hub_is_not_asked(hub, repo):
    files = find_checkpoint(repo).files
    (commit,) = set(hub.revisions)
    assert re.fullmatch("[0-9a-f]{40}", commit)
    assert commit != BRANCH_COMMIT

    hub.revisions.clear()
    assert find_checkpoint(repo).files == files
    assert hub.revisions == []


def test_a_revision_overrules_the_fixed_commit(hub):
    assert find_checkpoint(f"{LARGE}@main").folder.name == BRANCH_COMMIT
    assert find_checkpoint(LARGE).folder.name == LARGE_COMMIT


def test_with_no_network_a_model_that_was_cached_from_its_main_branch_opens_with_a_warning(
    hub, monkeypatch
):
    cached = find_checkpoint(f"{LARGE}@main")
    warnings = BufferingHandler(10)
    monkeypatch.setattr(registry._log, "handlers", [warnings])
    go_offline(monkeypatch)

    assert find_checkpoint(LARGE) == cached
    assert f"going on with commit {BRANCH_COMMIT}" in warnings.buffer[0].getMessage()
    for absent in (f"{LARGE}@{LARGE_COMMIT}", "kyutai/tts-0.75b-en-public"):
        with pytest.raises(BundleError, match="could not download"):
            find_checkpoint(absent)
