"""Pushes to a folder: the stored format, names and pins, and TensorRT's engines."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_speech, tritone
from python_backend.bundles.pulling import random_bundle, start_pull
from tritone_backend.bundles.cache import read_checked, store_checked
from tritone_backend.bundles.delivery import tensorrt_engines
from tritone_backend.bundles.delivery.layout import Location
from tritone_backend.bundles.delivery.origin import Origin
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.delivery.push import push
from tritone_backend.bundles.manifest import BundleError, digest
from tritone_build.bundler import build
from tritone_cli.commands import push as push_command

BUILD_WITHOUT_OBSTORE = """
import sys
import tritone_cli.__main__
import tritone_cli.commands.build
from tritone_build.bundler import build
build("builtin")
assert "obstore" not in sys.modules
"""


def add_engine(bundle, gpu, key):
    """Caches a stand-in for an engine of the codec. Its content is its GPU and its key."""
    path = tensorrt_engines.engine_path(bundle, "codec.step.onnx", gpu, key)
    store_checked(path, f"{gpu} {key}".encode())
    return path


def engines_here(bundle):
    contents = []
    for paths in tensorrt_engines.cached_engines(bundle).values():
        contents += [read_checked(path).decode() for path in paths.values()]
    return sorted(contents)


def run_push_command(model, url):
    push_command.run(Namespace(model=str(model), url=str(url), voice=[], codebooks=None))


def test_the_built_in_voice_speaks_the_same_after_a_push_and_a_pull(bundle, tmp_path):
    root = tmp_path / "my models"
    pushed = tritone("push", bundle.folder, root, text=True)
    assert pushed.stdout == f"{root}@{bundle.sha256}\n"
    assert pushed.stderr == ""

    for url in (str(root), pushed.stdout.strip(), root.as_uri()):
        pulled = build(url)
        assert pulled.sha256 == bundle.sha256
        assert pulled.folder != bundle.folder
    assert same_speech(Rig(pulled).say(SENTENCE).speech, Rig(bundle).say(SENTENCE).speech)


def test_format_1_keeps_its_paths_and_keys(tmp_path):
    """Buckets hold these, and people pin this hash.

    Changing one takes a new format, and code that still reads this one.
    """
    bundle_hash = "535cc569567405436f05df752cf881604030d8f810a6772e967906f984482a9c"
    engine_name = "d41c912fed9a311c-key"
    by_name = "names/default.json"
    by_hash = f"bundles/{bundle_hash}.json"
    engine_list = f"engines/{bundle_hash}/nvidia-h100-80gb-hbm3.json"

    root = tmp_path / "root"
    bundle = random_bundle(tmp_path / "bundle", sizes=(1, 2, 3))
    engine = add_engine(bundle, "NVIDIA H100 80GB HBM3", "key")
    push(bundle, Location.parse(str(root)))

    files = [f"files/{sha256}" for sha256 in (*bundle.files.values(), digest(engine))]
    written = {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}
    assert written == {by_name, by_hash, engine_list, *files}

    pushed_manifest = {
        "format": 1,
        "sha256": bundle_hash,
        "bundle": json.loads((bundle.folder / "manifest.json").read_bytes()),
        "sizes": {name: (bundle.folder / name).stat().st_size for name in bundle.files},
    }
    assert json.loads((root / by_name).read_bytes()) == pushed_manifest
    assert json.loads((root / by_hash).read_bytes()) == pushed_manifest
    assert json.loads((root / engine_list).read_bytes()) == {
        "format": 1,
        "engines": {engine_name: digest(engine)},
        "sizes": {engine_name: 57},
    }


def test_only_what_is_new_is_sent_and_the_name_goes_last(root, tmp_path, monkeypatch):
    other = random_bundle(tmp_path / "other", sizes=(5, 0, 1_000_000))
    sent = []
    real_put = Origin.put

    def noting_put(origin, path, content):
        sent.append(path)
        real_put(origin, path, content)

    monkeypatch.setattr(Origin, "put", noting_put)
    push(other, Location.parse(f"{root}#other"))
    assert sent == [
        f"files/{other.files['temporal.step.weights']}",
        f"bundles/{other.sha256}.json",
        "names/other.json",
    ]


def test_a_name_follows_the_last_push_and_a_pin_does_not(original, root, tmp_path):
    pinned = f"{root}@{original.sha256}"
    assert pull(str(root)).sha256 == original.sha256

    newer = random_bundle(tmp_path / "newer", sizes=(1, 2, 3))
    push(newer, Location.parse(str(root)))
    push(original, Location.parse(pinned))
    assert pull(str(root)).sha256 == newer.sha256
    assert pull(pinned).verify().sha256 == original.sha256

    run_push_command(model=pinned, url=root)  # this is how a user rolls back
    assert pull(str(root)).sha256 == original.sha256


def test_a_push_in_place_does_not_take_the_name_back(root, tmp_path, monkeypatch):
    newer = random_bundle(tmp_path / "newer", sizes=(1, 2, 3))

    def pull_just_before_another_push(_args):
        pulled = pull(str(root))
        push(newer, Location.parse(str(root)))
        return pulled

    monkeypatch.setattr(push_command, "bundle_of", pull_just_before_another_push)
    run_push_command(model=root, url=root)
    assert pull(str(root)).sha256 == newer.sha256


def test_jobs_add_to_each_others_engines_and_a_node_takes_only_its_own(
    original, root, tmp_path, monkeypatch
):
    def move_to_machine(name):
        monkeypatch.setenv("TRITONE_HOME", str(tmp_path / name))

    def push_in_place(environment):
        return tritone("push", root, root, env=environment)

    environments = []
    for gpu in ("NVIDIA H100", "NVIDIA L4"):
        move_to_machine(gpu)
        add_engine(original, gpu, "slots8")
        environments.append(dict(os.environ))
    with ThreadPoolExecutor() as threads:
        jobs = list(threads.map(push_in_place, environments))
    assert [(job.returncode, job.stderr) for job in jobs] == [(0, b""), (0, b"")]

    move_to_machine("later")
    add_engine(original, "NVIDIA L4", "slots32")
    add_engine(original, "NVIDIA L4", "damaged").write_bytes(b"half")
    push(original, Location.parse(str(root)))

    move_to_machine("replica")
    assert engines_here(pull(str(root))) == []
    assert tritone("pull", root, "--gpu", "NVIDIA-L4").returncode == 0
    assert engines_here(original) == ["NVIDIA L4 slots32", "NVIDIA L4 slots8"]

    monkeypatch.setattr(tensorrt_engines, "gpus_here", lambda: ["NVIDIA H100"])
    with_other_voices = replace(build(str(root)), voices=["other"])
    assert engines_here(with_other_voices)[0] == "NVIDIA H100 slots8"


def test_a_gpu_without_engines_still_gets_its_bundle(original, root, warnings):
    assert pull(str(root), "NVIDIA T4").verify().sha256 == original.sha256
    assert warnings == ["no engines were pulled for the GPU nvidia-t4: none were pushed"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ftp://127.0.0.1/models", "unknown scheme ftp://"),
        ("http://127.0.0.1:1/models", "can only be pulled from"),
        ("http://me:secret@127.0.0.1:1/models", "no query or password$"),
        ("http://127.0.0.1:1/models@abc123", "all 64 digits"),
        ("ROOT@" + "0" * 64, "that the URL pins"),
        ("ROOT/names/default.json", "cannot use .*default.json"),
    ],
)
def test_a_place_that_cannot_be_pushed_to_is_refused_with_the_cause(original, root, url, cause):
    with pytest.raises(BundleError, match=cause):
        push(original, Location.parse(url.replace("ROOT", str(root))))


def test_a_build_does_not_import_the_storage_library():
    subprocess.run([sys.executable, "-c", BUILD_WITHOUT_OBSTORE], check=True)


def test_a_pull_imports_only_what_it_needs(root, node_home):
    process = start_pull(str(root), node_home, PYTHONPROFILEIMPORTTIME="1")
    _, import_times = process.communicate()
    imported = set(import_times.split())
    assert "obstore" in imported
    assert not imported & {"onnx", "torch", "huggingface_hub", "httpx"}
