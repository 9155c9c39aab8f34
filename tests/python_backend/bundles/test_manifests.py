"""A manifest of any bytes gives a bundle whose files lie in its folder, or else a BundleError.

There are two readers: one for the manifest in a bundle's folder, and one for a pushed manifest.
"""

import copy
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tritone_backend.bundles.delivery.layout import decode_bundle, decode_engines
from tritone_backend.bundles.delivery.pull import pull
from tritone_backend.bundles.manifest import STAGES, Bundle, BundleError
from tritone_backend.bundles.validation import MAX_FILES, MAX_MANIFEST_BYTES

HASH = "ab" * 32
STEPS = {stage: {"step": "g.onnx"} for stage in STAGES}
BUNDLE = Bundle(
    Path(),
    family="dsm",
    sample_rate=24_000,
    frame_samples=1920,
    lookahead_frames=0,
    voices=["default"],
    stages=STEPS,
    config={"tokenizer_name": "t"},
    files={"g.onnx": HASH},
)
SAVED = BUNDLE.manifest
PUSHED = {"format": 1, "sha256": BUNDLE.sha256, "bundle": SAVED, "sizes": {"g.onnx": 1}}
ENGINES = {"format": 1, "engines": {"e": HASH}, "sizes": {"e": 1}}
BAD_NAMES = [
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

words = st.sampled_from([*BAD_NAMES, HASH, "manifest.json", "step", *SAVED]) | st.text(max_size=5)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
noises = st.just(b"") | st.binary(max_size=3)


@st.composite
def mutated(draw, document):
    """The document's JSON, with one key at any depth removed, renamed or given another value.

    A few of its bytes may be overwritten too.
    """
    top = {"": copy.deepcopy(document)}
    parent = top
    key = ""
    while isinstance(parent[key], dict) and draw(st.integers(0, 4)):
        parent = parent[key]
        key = draw(st.sampled_from(sorted(parent)))

    old_value = parent.pop(key)
    change = draw(st.sampled_from(["remove", "rename", "replace"]))
    if change == "rename":
        parent[draw(words)] = old_value
    elif change == "replace":
        parent[key] = draw(json_values)

    content = json.dumps(top.get("", document)).encode()
    noise = draw(noises)
    start = draw(st.integers(0, len(content)))
    return content[:start] + noise + content[start + len(noise) :]


def open_saved(content, folder):
    (folder / "manifest.json").write_bytes(content)
    return Bundle.open(folder)


def unless_refused(read, *args):
    try:
        return read(*args)
    except BundleError:
        return None


def assert_stay_in_their_folder(names):
    folder = Path("/a/b")
    for name in names:
        assert (folder / name).resolve().parent == folder
        assert "\\" not in name


def assert_is_sound(bundle, scratch):
    graphs = [bundle.stages[stage]["step"] for stage in bundle.speaking_stages]
    assert_stay_in_their_folder([*bundle.files, *graphs])
    assert bundle.frame_s > 0
    assert bundle.frames_a_call > 0
    assert all(type(name) is str for name in bundle.voices)

    saved_again = json.dumps(bundle.manifest).encode()
    assert open_saved(saved_again, scratch).sha256 == bundle.sha256


@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(saved=mutated(SAVED), pushed=mutated(PUSHED), listed=mutated(ENGINES))
def test_any_manifest_is_read_or_refused(tmp_path, saved, pushed, listed):
    bundle = unless_refused(open_saved, saved, tmp_path)
    if bundle is not None:
        assert_is_sound(bundle, tmp_path)

    decoded = unless_refused(decode_bundle, pushed, "it")
    if decoded is not None:
        assert_is_sound(decoded.bundle, tmp_path)
        assert decoded.bundle == BUNDLE  # its hash lets no change through

    engines = unless_refused(decode_engines, listed, "it")
    if engines is not None:
        assert_stay_in_their_folder(engines)
        assert all(file.size >= 0 for file in engines.values())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *[
            ({"files": {name: HASH}}, "a name in files must be a plain file name")
            for name in BAD_NAMES
        ],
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
    malformed = SAVED | change
    with pytest.raises(BundleError, match=cause):
        open_saved(json.dumps(malformed).encode(), tmp_path)
    with pytest.raises(BundleError, match=cause):
        decode_bundle(json.dumps(PUSHED | {"bundle": malformed}).encode(), "it")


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
    path = tmp_path / "root" / "names" / "default.json"
    path.parent.mkdir(parents=True)
    path.write_text(content)

    with pytest.raises(BundleError, match=cause):
        pull(str(tmp_path / "root"))
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_pushed_manifest_opens_as_an_editor_saves_it(encoding):
    content = json.dumps(PUSHED, indent=2).encode(encoding)
    assert decode_bundle(content, "it").bundle.manifest == SAVED
