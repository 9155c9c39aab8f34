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
from python_backend.bundles.servers import random_bundle, start_pull
from tritone_backend.bundles.cache import cached_bytes, read_checked
from tritone_backend.bundles.delivery import tensorrt_engines
from tritone_backend.bundles.delivery.layout import Location
from tritone_backend.bundles.delivery.origin import Origin
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.delivery.push import push
from tritone_backend.bundles.manifest import BundleError, digest
from tritone_build.bundler import build
from tritone_cli.commands import push as command


def add_engine(bundle, gpu, key):
    cached_bytes(
        path := tensorrt_engines.engine_path(bundle, "codec.step.onnx", gpu, key), f"{gpu} {key}".encode
    )
    return path


def engines_here(bundle):
    return sorted(
        read_checked(path).decode()
        for paths in tensorrt_engines.cached(bundle).values()
        for path in paths.values()
    )


def test_the_built_in_voice_speaks_the_same_after_a_push_and_a_pull(bundle, tmp_path):
    pushed = tritone("push", bundle.folder, tmp_path / "my models", text=True)
    assert (pushed.stdout, pushed.stderr) == (f"{tmp_path}/my models@{bundle.sha256}\n", "")
    for url in (
        str(tmp_path / "my models"),
        pushed.stdout.strip(),
        (tmp_path / "my models").as_uri(),
    ):
        assert (pulled := build(url)).sha256 == bundle.sha256 and pulled.folder != bundle.folder
    assert same_speech(Rig(pulled).say(SENTENCE).speech, Rig(bundle).say(SENTENCE).speech)


def test_format_1_keeps_its_names(tmp_path):
    """Buckets hold these, and people pin that hash. Changing one takes a new format, and code that reads this one."""
    bundle, root = random_bundle(tmp_path / "bundle", (1, 2, 3)), tmp_path / "root"
    engine = add_engine(bundle, "NVIDIA H100 80GB HBM3", "key")
    push(bundle, Location.parse(str(root)))
    sha256 = "535cc569567405436f05df752cf881604030d8f810a6772e967906f984482a9c"
    manifests = [
        "names/default.json",
        f"bundles/{sha256}.json",
        f"engines/{sha256}/nvidia-h100-80gb-hbm3.json",
    ]
    files = [f"files/{file}" for file in (*bundle.files.values(), digest(engine))]
    assert {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()} == {
        *manifests,
        *files,
    }
    named, pinned, listed = (json.loads((root / name).read_bytes()) for name in manifests)
    sizes = {name: (bundle.folder / name).stat().st_size for name in bundle.files}
    manifest = json.loads((bundle.folder / "manifest.json").read_bytes())
    assert named == pinned == {"format": 1, "sha256": sha256, "bundle": manifest, "sizes": sizes}
    name = "d41c912fed9a311c-key"
    assert listed == {"format": 1, "engines": {name: digest(engine)}, "sizes": {name: 57}}


def test_only_what_is_new_is_sent_and_the_name_goes_last(root, tmp_path, monkeypatch):
    other, put, sent = random_bundle(tmp_path / "other", (5, 0, 1_000_000)), Origin.put, []
    monkeypatch.setattr(
        Origin, "put", lambda self, path, content: sent.append(path) or put(self, path, content)
    )
    push(other, Location.parse(f"{root}#other"))
    assert sent == [
        f"files/{other.files['temporal.step.weights']}",
        f"bundles/{other.sha256}.json",
        "names/other.json",
    ]


def test_a_name_follows_the_last_push_and_a_pin_does_not(original, root, tmp_path):
    assert pull(str(root)).sha256 == original.sha256
    push(newer := random_bundle(tmp_path / "newer", (1, 2, 3)), Location.parse(str(root)))
    push(original, Location.parse(f"{root}@{original.sha256}"))
    assert pull(str(root)).sha256 == newer.sha256
    assert pull(f"{root}@{original.sha256}").verify().sha256 == original.sha256
    command.run(
        Namespace(model=f"{root}@{original.sha256}", url=str(root), voice=[], codebooks=None)
    )
    assert pull(str(root)).sha256 == original.sha256


def test_a_push_in_place_does_not_take_the_name_back(root, tmp_path, monkeypatch):
    newer = random_bundle(tmp_path / "newer", (1, 2, 3))
    monkeypatch.setattr(
        command, "bundle_of", lambda _: (pull(str(root)), push(newer, Location.parse(str(root))))[0]
    )
    command.run(Namespace(model=str(root), url=str(root), voice=[], codebooks=None))
    assert pull(str(root)).sha256 == newer.sha256


def test_jobs_add_to_each_others_engines_and_a_node_takes_only_its_own(
    original, root, tmp_path, monkeypatch
):
    def job(home):
        return tritone("push", root, root, env=environments[home])

    environments = {}
    for home, gpu in (("a", "NVIDIA H100"), ("b", "NVIDIA L4")):
        monkeypatch.setenv("TRITONE_HOME", str(tmp_path / home))
        add_engine(original, gpu, "slots8")
        environments[home] = dict(os.environ)
    with ThreadPoolExecutor() as threads:
        assert [(done.returncode, done.stderr) for done in threads.map(job, "ab")] == [(0, b"")] * 2
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "later"))
    add_engine(original, "NVIDIA L4", "slots32")
    add_engine(original, "NVIDIA L4", "damaged").write_bytes(b"half")
    push(original, Location.parse(str(root)))

    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "replica"))
    assert engines_here(pull(str(root))) == []
    assert tritone("pull", root, "--gpu", "NVIDIA-L4").returncode == 0
    assert engines_here(original) == ["NVIDIA L4 slots32", "NVIDIA L4 slots8"]
    monkeypatch.setattr(tensorrt_engines, "gpus_here", lambda: ["NVIDIA H100"])
    assert engines_here(replace(build(str(root)), voices=["other"]))[0] == "NVIDIA H100 slots8"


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
def test_a_bad_place_is_named(original, root, url, cause):
    with pytest.raises(BundleError, match=cause):
        push(original, Location.parse(url.replace("ROOT", str(root))))


def test_commands_import_only_what_they_need(root, here):
    code = "import sys, tritone_cli.__main__, tritone_cli.commands.build, tritone_build.bundler as u; u.build('builtin')"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'obstore' not in sys.modules"], check=True
    )
    imported = start_pull(str(root), here, PYTHONPROFILEIMPORTTIME="1").communicate()[1].split()
    assert "obstore" in imported and not {"onnx", "torch", "huggingface_hub"} & set(imported)
