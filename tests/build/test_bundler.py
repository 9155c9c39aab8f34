import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import onnx
import pytest
from safetensors.numpy import load_file, save_file

from helpers.rig import Rig
from helpers.support import ROOT, SENTENCE, same_speech, tritone
from tritone_backend.bundles.cache import entry, making, scratch_in
from tritone_backend.bundles.manifest import Bundle, BundleError, digest
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_build import hub
from tritone_build.bundler import build, save
from tritone_build.checkpoints.dsm import BUILTIN, Checkpoint
from tritone_build.export import export

BUILD = """
import os, signal, sys
from tritone_build import bundler
fill = bundler.fill_weights
def watched(*args):
    fill(*args)
    print("filled", flush=True)
    if sys.argv[1] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
bundler.fill_weights = watched
print(bundler.build("builtin").folder)
"""

COPY = """
import os, shutil, signal, sys
from tritone_cli.__main__ import main
copy = shutil.copy2
def fatal(source, target):
    copy(source, target)
    if target.endswith(".weights"):
        os.kill(os.getpid(), signal.SIGKILL)
shutil.copy2 = fatal
main()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path))
    return tmp_path / "bundles"


@pytest.fixture
def checkpoint(tmp_path):
    return shutil.copytree(BUILTIN, tmp_path / "checkpoint")


def test_the_shipped_graphs_are_current():
    builtin, shipped = (
        Checkpoint.open(BUILTIN),
        {path.name: path.read_bytes() for path in BUILTIN.glob("*.onnx")},
    )
    fresh = {
        f"{n}.step.onnx": export(builtin.config, n, "step", weights)
        for n, weights in builtin.weights().items()
    }
    stale = [name for name in {*shipped, *fresh} if shipped.get(name) != fresh.get(name)]
    assert not stale, "run: python -m tritone_build.export"


def test_the_built_in_voice_is_under_15_mb():
    assert sum(path.stat().st_size for path in BUILTIN.iterdir()) < 15e6


def test_processes_that_build_at_once_share_one_build(cache, bundle):
    builders = [
        subprocess.Popen([sys.executable, "-c", BUILD, "live"], stdout=subprocess.PIPE)
        for _ in range(3)
    ]
    printed = [builder.communicate()[0].decode().split() for builder in builders]
    assert sum(lines.count("filled") for lines in printed) == 3  # each graph once
    assert {lines[-1] for lines in printed} == {str(cache / bundle.folder.name)}
    assert Bundle.open(cache / bundle.folder.name).verify().files == bundle.files


def test_a_killed_build_spoils_nothing(cache, bundle):
    assert subprocess.call([sys.executable, "-c", BUILD, "die"]) == -signal.SIGKILL
    assert not (cache / bundle.folder.name).exists()
    assert build("builtin").verify().files == bundle.files
    assert not list(cache.glob("*.partial"))


def test_a_build_clears_what_killed_ones_left_but_not_what_is_being_made(cache):
    (abandoned := entry("bundles", "of an older version").with_suffix(".partial")).mkdir(
        parents=True
    )
    with making(entry("bundles", "of another model")) as side:
        side.mkdir()
        abandoned.mkdir(exist_ok=True)
        build("builtin")
        assert list(cache.glob("*.partial")) == [side]


@pytest.mark.parametrize("flag", ["-o", "--repository"])
def test_a_killed_copy_leaves_no_bundle_and_the_next_clears_up(bundle, tmp_path, flag):
    def scratches():
        return list(tmp_path.rglob(".tritone-*"))

    arguments = ["build", bundle.folder, flag, tmp_path / "out"]
    assert subprocess.call([sys.executable, "-c", COPY, *arguments]) == -signal.SIGKILL
    (leftover,) = scratches()
    assert not list(tmp_path.glob("out/[!.]*"))
    with scratch_in(tmp_path) as busy:
        leftover.mkdir(exist_ok=True)
        assert tritone(*arguments).returncode == 0
        assert scratches() == [busy]
    assert Bundle.open(next(tmp_path.rglob("manifest.json")).parent).verify().files == bundle.files


@pytest.mark.parametrize("saving", [False, True])
def test_a_full_disk_is_named_and_leaves_nothing(bundle, cache, tmp_path, saving):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    arguments = [bundle.folder, "-o", tmp_path / "out"] if saving else ["builtin"]
    result = tritone("build", *arguments, text=True, preexec_fn=fill)
    assert result.returncode == 1
    assert result.stderr.startswith(f"tritone: the disk is full: there is no room for {tmp_path}")
    assert [path for path in tmp_path.rglob("*") if path != cache and path.suffix != ".lock"] == []


def test_a_file_that_is_damaged_in_the_hubs_cache_is_named(checkpoint, tmp_path):
    link = checkpoint / "dsm.safetensors"
    (blob := tmp_path / "blobs" / digest(link)).parent.mkdir()
    link.rename(blob)
    link.symlink_to(blob)
    build(str(checkpoint))
    blob.write_bytes(blob.read_bytes()[:-4] + b"flip")
    with pytest.raises(BundleError, match=f"dsm.safetensors is damaged: delete {blob}"):
        build(str(checkpoint))


@pytest.mark.parametrize("name", ["codec.step.weights", "manifest.json"])
def test_a_damaged_cache_is_rebuilt_and_a_damaged_copy_is_named(cache, tmp_path, name):
    built = build("builtin")
    save(built, tmp_path / "copy")
    for folder in (built.folder, tmp_path / "copy"):
        (folder / name).write_bytes((folder / name).read_bytes()[:-8])
    assert build("builtin").verify() == built
    with pytest.raises(BundleError, match=name):
        build(str(tmp_path / "copy"))


def test_format_1_keeps_its_names(bundle):
    """Saved bundles hold these. Changing one takes a new format, and code that still runs this one."""

    def inputs(stage):
        graph = onnx.load(
            bundle.folder / bundle.stages[stage]["step"], load_external_data=False
        ).graph
        return " ".join(value.name for value in graph.input if not value.name.startswith("state."))

    manifest = json.loads((bundle.folder / "manifest.json").read_bytes())
    assert manifest["format"] == 1
    assert (
        " ".join(manifest)
        == "format family sample_rate frame_samples lookahead_frames voices stages config files"
    )
    assert inputs("temporal") == "last_text last_codes text_choices text_temperature text_uniform"
    assert (inputs("depth"), inputs("codec")) == ("hidden text temperature uniform", "codes")


@pytest.mark.parametrize("release", ["ba891c8", "4e76061", "9b32557"])
def test_a_bundle_that_an_earlier_release_saved_still_speaks(release, bundle, tmp_path):
    source = subprocess.run(["git", "archive", release], cwd=ROOT, capture_output=True, check=False)
    if source.returncode:
        pytest.skip("this checkout lacks the history")
    subprocess.run(["tar", "x"], input=source.stdout, cwd=tmp_path, check=True)
    environment = os.environ | {"PYTHONPATH": "cli:build:python_backend:client"}
    command = [sys.executable, "-m", "tritone_cli", "build", "builtin", "-o", "saved"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    saved, expected = build(str(tmp_path / "saved")), Rig(bundle).say(SENTENCE).speech
    assert saved.files != bundle.files
    for runtime in ("onnx", "torch"):
        stages = load_stages(saved, Settings(slots=4, runtime=runtime, device="cpu"))
        assert same_speech(Rig(saved, stages=stages).say(SENTENCE).speech, expected)


def test_saving_overwrites_nothing(bundle, tmp_path):
    for _ in range(2):
        save(bundle, tmp_path / "copy")
    with pytest.raises(BundleError, match="not empty"):
        save(bundle, tmp_path)


def test_a_manifest_opens_as_an_editor_saves_it_but_not_from_a_newer_format(bundle, tmp_path):
    text = (bundle.folder / "manifest.json").read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "manifest.json").write_text(text, encoding, newline="\r\n")
        assert Bundle.open(tmp_path).files == bundle.files
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(BundleError, match="format 3; this Tritone reads 2"):
        Bundle.open(tmp_path)


def test_other_weights_get_their_own_bundle(checkpoint, bundle):
    tables = load_file(checkpoint / "codebook.safetensors")
    save_file(tables | {"scales": tables["scales"] * 0}, checkpoint / "codebook.safetensors")
    other = build(str(checkpoint))
    assert [name for name in bundle.files if bundle.files[name] != other.files[name]] == [
        "codec.step.weights"
    ]
    assert Rig(other).say("Hello.").ending == "complete"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("dsm.safetensors", b"nonsense", "dsm.safetensors is damaged"),
        ("dsm.safetensors", (BUILTIN / "codebook.safetensors"), "has no tensor"),
        ("tokenizer.model", None, "lacks tokenizer.model"),
        ("config.json", b"{", "cannot read"),
        ("config.json", b"{}", "lacks 'tts_config'"),
        ("config.json", b'{"tts_config": {}}', "lacks 'dep_q'"),
        ("dsm.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("tokenizer.model", b"nonsense", "tokenizer.model is damaged"),
    ],
)
def test_a_broken_checkpoint_is_named(checkpoint, name, content, cause):
    (checkpoint / name).unlink()
    if content:
        (checkpoint / name).write_bytes(
            content if isinstance(content, bytes) else content.read_bytes()
        )
    with pytest.raises(BundleError, match=cause):
        build(str(checkpoint))


def test_a_download_with_the_wrong_hash_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"tampered")
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: str(tmp_path / "file"))
    with pytest.raises(BundleError, match="not the pinned 00"):
        hub.fetch("some/repo", "file", "00")
