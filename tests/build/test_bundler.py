"""Building into the cache, and saving from it, on the built-in voice."""

import json
import os
import resource
import signal
import subprocess
import sys

import onnx
import pytest
from safetensors.numpy import load_file, save_file

from helpers.rig import Rig
from helpers.support import ROOT, SENTENCE, tritone
from tritone_backend.bundles.cache import entry, making, scratch_in
from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_build.bundler import build
from tritone_build.checkpoints.dsm import BUILTIN
from tritone_build.saving import save

# Builds the built-in voice, and says when it has filled a graph. Given "die", it is then killed.
BUILD = """
import os, signal, sys
from tritone_build import bundler

fill_weights = bundler.fill_weights

def fill_and_tell(*args):
    fill_weights(*args)
    print("filled", flush=True)
    if sys.argv[1] == "die":
        os.kill(os.getpid(), signal.SIGKILL)

bundler.fill_weights = fill_and_tell
print(bundler.build("builtin").folder)
"""

# The `tritone` command, which is killed once it has copied a file of weights.
DIE_WHILE_COPYING = """
import os, shutil, signal
from tritone_cli.__main__ import main

copy = shutil.copy2

def copy_and_die(source, target):
    copy(source, target)
    if target.endswith(".weights"):
        os.kill(os.getpid(), signal.SIGKILL)

shutil.copy2 = copy_and_die
main()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of bundles in an empty cache."""
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path))
    return tmp_path / "bundles"


def test_the_built_in_voice_is_under_15_mb_and_its_codec_under_6():
    sizes = {path.name: path.stat().st_size for path in BUILTIN.iterdir()}
    assert sizes.pop("codec.safetensors") < 6e6
    assert sum(sizes.values()) < 15e6


def test_processes_that_build_at_once_share_one_build(cache, bundle):
    command = [sys.executable, "-c", BUILD, "live"]
    builders = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    printed = [builder.communicate()[0].splitlines() for builder in builders]

    folder = cache / bundle.folder.name
    assert sum(lines.count("filled") for lines in printed) == 3  # once for each graph
    assert {lines[-1] for lines in printed} == {str(folder)}
    assert Bundle.open(folder).verify().files == bundle.files


def test_a_killed_build_spoils_nothing(cache, bundle):
    assert subprocess.call([sys.executable, "-c", BUILD, "die"]) == -signal.SIGKILL
    assert not (cache / bundle.folder.name).exists()
    assert build("builtin").verify().files == bundle.files
    assert not list(cache.glob("*.partial"))


def test_a_build_clears_what_killed_ones_left_but_not_what_is_being_made(cache):
    abandoned = entry("bundles", "of an older version").with_suffix(".partial")
    with making(entry("bundles", "of another model")) as in_progress:
        in_progress.mkdir()
        abandoned.mkdir()
        build("builtin")
        assert list(cache.glob("*.partial")) == [in_progress]


@pytest.mark.parametrize("flag", ["-o", "--repository"])
def test_a_killed_copy_leaves_no_bundle_and_the_next_clears_up(bundle, tmp_path, flag):
    def scratch_folders():
        return list(tmp_path.rglob(".tritone-*"))

    arguments = ["build", bundle.folder, flag, tmp_path / "out"]
    assert subprocess.call([sys.executable, "-c", DIE_WHILE_COPYING, *arguments]) == -signal.SIGKILL
    (leftover,) = scratch_folders()
    assert not list(tmp_path.glob("out/[!.]*"))

    with scratch_in(tmp_path) as in_use:
        leftover.mkdir(exist_ok=True)  # Making our own scratch folder may have cleared it.
        assert tritone(*arguments).returncode == 0
        assert scratch_folders() == [in_use]

    (manifest,) = tmp_path.rglob("manifest.json")
    assert Bundle.open(manifest.parent).verify().files == bundle.files


@pytest.mark.parametrize("action", ["building", "saving"])
def test_a_full_disk_is_named_and_leaves_nothing(bundle, cache, tmp_path, action):
    def limit_files_to_a_megabyte():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    arguments = ["builtin"] if action == "building" else [bundle.folder, "-o", tmp_path / "out"]
    result = tritone("build", *arguments, text=True, preexec_fn=limit_files_to_a_megabyte)
    assert result.returncode == 1
    assert result.stderr.startswith(f"tritone: the disk is full: there is no room for {tmp_path}")

    left = [path for path in tmp_path.rglob("*") if path != cache and path.suffix != ".lock"]
    assert left == []


@pytest.mark.parametrize("name", ["codec.step.weights", "manifest.json"])
def test_a_damaged_cache_is_rebuilt_and_a_damaged_copy_is_named(cache, tmp_path, name):
    built = build("builtin")
    copy = tmp_path / "copy"
    save(built, copy)
    for file in (built.folder / name, copy / name):
        os.truncate(file, file.stat().st_size - 8)

    assert build("builtin").verify() == built
    with pytest.raises(BundleError, match=name):
        build(str(copy))


def test_format_1_keeps_its_names(bundle):
    """Saved bundles hold these. Changing one takes a new format, and code that still runs this."""

    def input_names(stage):
        graph = onnx.load(bundle.graph(stage), load_external_data=False).graph
        return " ".join(value.name for value in graph.input if not value.name.startswith("state."))

    manifest = json.loads((bundle.folder / "manifest.json").read_bytes())
    keys = "format family sample_rate frame_samples lookahead_frames voices stages config files"
    assert manifest["format"] == 1
    assert list(manifest) == keys.split()

    temporal_inputs = "last_text last_codes text_choices text_temperature text_uniform"
    assert input_names("temporal") == temporal_inputs
    assert input_names("depth") == "hidden text temperature uniform"
    assert input_names("codec") == "codes"


def save_with_release(commit, folder):
    """Has the code of an earlier commit build the built-in voice, and returns where it put it."""
    source = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=False)
    if source.returncode:
        pytest.skip("this checkout lacks the history")
    subprocess.run(["tar", "x"], input=source.stdout, cwd=folder, check=True)

    environment = os.environ | {"PYTHONPATH": "cli:build:python_backend:client"}
    command = [sys.executable, "-m", "tritone_cli", "build", "builtin", "-o", "saved"]
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return folder / "saved"


@pytest.mark.slow
@pytest.mark.parametrize("release", ["ba891c8", "4e76061", "9b32557"])
def test_a_bundle_that_an_earlier_release_saved_still_speaks(release, bundle, recogniser, tmp_path):
    saved = build(str(save_with_release(release, tmp_path)))
    assert saved.files != bundle.files

    for runtime in ("onnx", "torch"):
        stages = load_stages(saved, Settings(slots=4, runtime=runtime, device="cpu"))
        speech = Rig(saved, stages=stages).say(SENTENCE).speech
        heard = recogniser.transcribe(speech.audio, speech.sample_rate)
        assert recogniser.error_rate([SENTENCE], [heard]) == 0


def test_saving_overwrites_nothing(bundle, tmp_path):
    save(bundle, tmp_path / "copy")
    save(bundle, tmp_path / "copy")  # The same bundle is there already, which is no error.
    with pytest.raises(BundleError, match="not empty"):
        save(bundle, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_opens_as_an_editor_saves_it(bundle, tmp_path, encoding):
    text = (bundle.folder / "manifest.json").read_text()
    (tmp_path / "manifest.json").write_text(text, encoding, newline="\r\n")
    assert Bundle.open(tmp_path).files == bundle.files


def test_a_manifest_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(BundleError, match="format 3; this Tritone reads 2"):
        Bundle.open(tmp_path)


def test_other_weights_get_their_own_bundle(bundle, copy_of):
    folder = copy_of(BUILTIN)
    tables = load_file(folder / "codec.safetensors")
    tables["head.bias"] = tables["head.bias"] - 0.1
    save_file(tables, folder / "codec.safetensors")

    other = build(str(folder))
    changed = [name for name in bundle.files if bundle.files[name] != other.files[name]]
    assert changed == ["codec.step.weights"]
    assert Rig(other).say("Hello.").ending == "complete"
