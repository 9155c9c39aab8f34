"""Models by hub id, through the real `huggingface_hub`, from a small hub on this machine that can refuse."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from logging.handlers import BufferingHandler
from urllib.parse import unquote

import pytest
import yaml
from huggingface_hub import constants
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from tritone_backend.bundles.manifest import BundleError, digest
from tritone_build.bundler import build
from tritone_build.checkpoints import pocket_published
from tritone_build.checkpoints import registry as models
from tritone_build.checkpoints.registry import find_checkpoint
from tritone_cli.commands.models import _MODELS

COMMIT = "1234567890" * 4
REFUSALS = {
    "gated": (401, "GatedRepo"),
    "pocket-tts": (401, "GatedRepo"),
    "missing": (404, "RepoNotFound"),
    "moved": (404, "RevisionNotFound"),
    "blocked": (403, ""),
}


@pytest.fixture
def hub(tiny_large, tiny_pocket, tmp_path, monkeypatch):
    """Gives the revisions that it was asked for."""
    paths, revisions = [*tiny_large.folder.iterdir(), *tiny_pocket.folder.rglob("*.*")], []
    files = {path.name: path for path in paths}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, model, _, revision, *_, name = unquote(self.path).split("/")
            revisions.append(revision)
            status, code = REFUSALS.get(
                model, (200, "") if name in files else (404, "EntryNotFound")
            )
            content = files[name].read_bytes() if status == 200 else b""
            self.send_response(status)
            commit = revision if len(revision) == len(COMMIT) else COMMIT
            headers = {
                "X-Error-Code": code,
                "X-Repo-Commit": commit,
                "Content-Length": len(content),
            }
            for header in (headers | {"ETag": digest(files[name]) if content else ""}).items():
                self.send_header(*header)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(
            constants.ENDPOINT, f"http://127.0.0.1:{server.server_port}"
        )
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield revisions
        server.shutdown()


def test_a_model_and_a_voice_come_by_name_from_one_commit_and_then_need_no_network(
    hub, tiny_large, monkeypatch
):
    built = build("some/model@v1", voices=["actors/ada.wav"])
    assert (
        built.voices == ["actors/ada.wav"]
        and built.files.items() <= tiny_large.bundle.files.items()
    )
    assert hub[0] == "v1" and set(hub) == {"v1", COMMIT, "main"}  # the last is the voice's
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert build("some/model@v1", voices=["actors/ada.wav"]) == built


def test_pocket_goes_on_without_its_gate_leaves_out_absent_presets_and_then_needs_no_network(
    hub, tiny_pocket, monkeypatch
):
    tiny_config = yaml.safe_load((tiny_pocket.folder / "config.yaml").read_bytes())
    monkeypatch.setattr(
        pocket_published, "config", lambda name: tiny_config
    )  # which the hub's presets fit

    def found():
        checkpoint = find_checkpoint("kyutai/pocket-tts/french_24l")
        return checkpoint.files, [
            voice.name for preset in checkpoint.presets().values() if (voice := preset())
        ]

    files, voices = found()
    assert (
        voices == ["alba", "jean"]
        and "without-voice-cloning" in str(files[1])
        and "french_24l" in str(files[1])
    )
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert found() == (files, voices)
    with pytest.raises(
        BundleError, match="no model 'welsh' that Tritone runs: english, english_24l"
    ):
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


def move_to_xets_store(path, cache):
    """As `huggingface_hub` does after a download through Xet."""
    blob = path.resolve()
    size = blob.stat().st_size
    assert publish_blob_to_shared_store(
        blob_path=str(blob), xet_hash="ab" * 32, cache_dir=cache, expected_size=size
    )
    assert path.resolve() == cache / "blobs" / "ab" / ("ab" * 32)


@pytest.mark.parametrize("xet", [False, True], ids=["plain", "xet"])
@pytest.mark.parametrize("file", ["dsm_*", "ada.wav*"], ids=["weights", "voice"])
def test_a_damaged_download_is_named_with_no_network_and_the_advice_mends_it(
    hub, tmp_path, monkeypatch, file, xet
):
    def built():
        return build("some/model", voices=["actors/ada.wav"])

    whole = built()
    (path,) = tmp_path.glob(f"*/snapshots/**/{file}")
    if xet:
        move_to_xets_store(path, tmp_path)
        assert built() == whole
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-4] + b"flip")

    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(BundleError, match=f"{path.name} is damaged: delete {path.resolve()},"):
            built()
    path.resolve().unlink()
    assert built() == whole


LARGE = "kyutai/tts-1.6b-en_fr"
LARGE_COMMIT = "f65439609986c392cb12df63938abcc550c3fb15"


@pytest.mark.parametrize(
    "repo", [row[0] for row in _MODELS if row[0].startswith(("Qwen/", "kyutai/tts"))]
)
def test_a_listed_model_comes_from_one_fixed_commit_and_then_the_hub_is_not_asked(hub, repo):
    files = find_checkpoint(repo).files
    (commit,) = set(hub)
    assert re.fullmatch("[0-9a-f]{40}", commit) and commit != COMMIT
    hub.clear()
    assert find_checkpoint(repo).files == files
    assert hub == []


def test_a_revision_overrules_the_fixed_commit(hub):
    assert find_checkpoint(f"{LARGE}@main").folder.name == COMMIT
    assert find_checkpoint(LARGE).folder.name == LARGE_COMMIT


def test_with_no_network_a_model_that_was_cached_from_its_main_branch_opens_with_a_warning(
    hub, monkeypatch
):
    cached = find_checkpoint(f"{LARGE}@main")
    warnings = BufferingHandler(10)
    monkeypatch.setattr(models._log, "handlers", [warnings])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find_checkpoint(LARGE) == cached
    assert f"going on with commit {COMMIT}" in warnings.buffer[0].getMessage()
    for absent in (f"{LARGE}@{LARGE_COMMIT}", "kyutai/tts-0.75b-en-public"):
        with pytest.raises(BundleError, match="could not download"):
            find_checkpoint(absent)
