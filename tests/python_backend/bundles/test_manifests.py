"""Both readers take any bytes, and give a bundle whose files lie in its folder, or a BundleError."""

import copy
import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tritone_backend.bundles.delivery.layout import decode_bundle, decode_engines
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.manifest import (
    MAX_FILES,
    MAX_MANIFEST_BYTES,
    STAGES,
    Bundle,
    BundleError,
)

HASH = "ab" * 32
STEPS = {stage: {"step": "g.onnx"} for stage in STAGES}
BUNDLE = Bundle(
    Path(), "dsm", 24_000, 1920, 0, ["default"], STEPS, {"tokenizer_name": "t"}, {"g.onnx": HASH}
)
SAVED = BUNDLE.manifest
PUSHED = {"format": 1, "sha256": BUNDLE.sha256, "bundle": SAVED, "sizes": {"g.onnx": 1}}
ENGINES = {"format": 1, "engines": {"e": HASH}, "sizes": {"e": 1}}
PATHS = [
    "../x",
    "/x",
    "a/b",
    "a\\b",
    "C:x",
    "..",
    ".",
    "",
    "x\n",
    "x\0",
    "x.",
    "NUL",
    "con.txt",
    "x" * 300,
    "\ud800",
]

words = st.sampled_from([*PATHS, HASH, "manifest.json", "step", *SAVED]) | st.text(max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)


@st.composite
def mutated(draw, document):
    """With one key, at any depth, removed, renamed or given another value, and perhaps some bytes overwritten."""
    holder = top = {"": copy.deepcopy(document)}
    key = ""
    while isinstance(holder[key], dict) and draw(st.integers(0, 4)):
        holder, key = holder[key], draw(st.sampled_from(sorted(holder[key])))
    old = holder.pop(key)
    holder |= draw(
        st.one_of(
            st.just({}), words.map(lambda word: {word: old}), values.map(lambda new: {key: new})
        )
    )
    content = json.dumps(top.get("", document)).encode()
    noise, at = draw(st.just(b"") | st.binary(max_size=3)), draw(st.integers(0, len(content)))
    return content[:at] + noise + content[at + len(noise) :]


def opened(content, folder):
    (folder / "manifest.json").write_bytes(content)
    return Bundle.open(folder)


def stay_inside(names):
    return all(
        (Path("/a/b") / name).resolve().parent == Path("/a/b") and "\\" not in name
        for name in names
    )


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(saved=mutated(SAVED), pushed=mutated(PUSHED), listed=mutated(ENGINES))
def test_any_manifest_is_read_or_refused(tmp_path, saved, pushed, listed):
    for read in (lambda: opened(saved, tmp_path), lambda: decode_bundle(pushed, "it")[0]):
        try:
            bundle = read()
        except BundleError:
            continue
        assert stay_inside([*bundle.files, *(bundle.stages[stage]["step"] for stage in STAGES)])
        assert (
            bundle.frame_s > 0
            and bundle.frames_a_call > 0
            and all(type(name) is str for name in bundle.voices)
        )
        assert opened(json.dumps(bundle.manifest).encode(), tmp_path).sha256 == bundle.sha256
    with suppress(BundleError):
        assert decode_bundle(pushed, "it")[0] == BUNDLE
    with suppress(BundleError):
        assert stay_inside(files := decode_engines(listed, "it")) and all(
            file.size >= 0 for file in files.values()
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *[({"files": {name: HASH}}, "a name in files must be a plain file name") for name in PATHS],
        ({"files": {"Manifest.json": HASH}}, "no other file's"),
        ({"files": {"g.onnx": HASH, "G.onnx": HASH}}, "no other file's"),
        ({"files": {"g.onnx": "../names/default.json"}}, "the hash of g.onnx must be a SHA-256"),
        ({"files": {f"f{i}": HASH for i in range(MAX_FILES + 1)}}, "at most 4096"),
        ({"files": []}, "files must be a map"),
        ({"format": True}, "format must be a whole number, not True"),
        ({"format": 3}, "has format 3; this Tritone reads 2"),
        ({"sample_rate": "24000"}, "sample_rate must be a whole number"),
        ({"sample_rate": 0}, "sample_rate must be a whole number"),
        ({"frame_samples": 10**400}, "frame_samples must be a whole number"),
        ({"voices": "default"}, "voices must be a list"),
        ({"stages": {}}, "stages must be a map with"),
        ({"stages": STEPS | {"codec": {"step": "../g.onnx"}}}, "the stage 'codec' must be"),
        ({"config": {"tokenizer_name": "../t"}}, "tokenizer_name must be a plain file name"),
        ({"config": {"a": json.loads("[" * 500 + "]" * 500)}}, "nested more than 32 deep"),
    ],
)
def test_a_malformed_bundle_is_refused_by_both_readers(tmp_path, change, cause):
    with pytest.raises(BundleError, match=cause):
        opened(json.dumps(SAVED | change).encode(), tmp_path)
    with pytest.raises(BundleError, match=cause):
        decode_bundle(json.dumps(PUSHED | {"bundle": SAVED | change}).encode(), "it")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param("[" * 100_000, "nested more than", id="deep"),
        pytest.param(" " * MAX_MANIFEST_BYTES + "{}", "larger than 4 MiB", id="large"),
        pytest.param("1" * 5000, "cannot read", id="long number"),
        ("<html>Sign in</html>", "cannot read"),
        ("[]", "must be a JSON object"),
        ('{"format": 2}', "has format 2"),
        (
            json.dumps(PUSHED).replace("24000", "44000"),
            "is damaged: its sha256 is not that of its bundle",
        ),
        (json.dumps(PUSHED | {"sizes": {}}), "the size of g.onnx must be"),
        (json.dumps(PUSHED | {"sizes": {"g.onnx": 10**12 + 1}}), "the size of g.onnx must be"),
        (json.dumps(PUSHED | {"bundle": SAVED | {"files": {}}}), "graph must be one of the files"),
        (json.dumps(PUSHED).replace("g.onnx", "../../../../g.onnx"), "plain file name"),
    ],
)
def test_a_malformed_pushed_manifest_writes_nothing(tmp_path, content, cause):
    (path := tmp_path / "root" / "names" / "default.json").parent.mkdir(parents=True)
    path.write_text(content)
    with pytest.raises(BundleError, match=cause):
        pull(str(tmp_path / "root"))
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_pushed_manifest_opens_as_an_editor_saves_it(encoding):
    assert decode_bundle(json.dumps(PUSHED, indent=2).encode(encoding), "it")[0].manifest == SAVED
