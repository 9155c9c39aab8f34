"""A checkpoint of any family that cannot be built is refused, with an error that says why."""

import shutil

import pytest

from tritone_backend.bundles.manifest import BundleError, digest
from tritone_build.bundler import build
from tritone_build.checkpoints.dsm import BUILTIN

MISSING = None
QWEN_CODEC = "speech_tokenizer/model.safetensors"

# For each model: a file, what it is made to hold, and what the error must say.
FAULTS = {
    "builtin": [
        ("dsm.safetensors", "nonsense", "dsm.safetensors is damaged"),
        ("dsm.safetensors", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("tokenizer.model", MISSING, "lacks tokenizer.model"),
        ("tokenizer.model", "nonsense", "tokenizer.model is damaged"),
        ("config.json", "{", "cannot read"),
        ("config.json", "{}", "lacks 'tts_config'"),
        ("config.json", '{"tts_config": {}}', "lacks 'dep_q'"),
    ],
    "tiny_pocket": [
        ("config.yaml", MISSING, "needs one YAML config"),
        ("config.yaml", "a: [", "cannot read"),
        ("config.yaml", "words", "not a config of Pocket TTS"),
        ("tokenizer.json", MISSING, "lacks tokenizer.json"),
        ("tokenizer.json", "{}", "tokenizer.json is damaged"),
        ("model.safetensors", "nonsense", "model.safetensors is damaged"),
    ],
    "tiny_design": [
        (QWEN_CODEC, MISSING, f"lacks {QWEN_CODEC}"),
        ("config.json", '{"model_type": "qwen3_tts"}', "not one of Qwen3-TTS's 12Hz models"),
        ("generation_config.json", '{"top_p": 0.5}', "top_p other than 1"),
        ("speech_tokenizer/config.json", "{}", "does not describe a model"),
        ("vocab.json", "[", "vocab.json is damaged"),
        ("merges.txt", "no such pair", "merges.txt is damaged"),
    ],
}


def all_faults():
    cases = []
    for model, faults in FAULTS.items():
        cases += [(model, *fault) for fault in faults]
    return cases


@pytest.mark.parametrize(("model", "file", "content", "cause"), all_faults())
def test_a_broken_file_is_named(request, copy_of, model, file, content, cause):
    original = BUILTIN if model == "builtin" else request.getfixturevalue(model).folder
    folder = copy_of(original)
    (folder / file).unlink()
    if content is not MISSING:
        (folder / file).write_text(content)

    with pytest.raises(BundleError, match=cause):
        build(str(folder))


def test_weights_that_lack_a_tensor_of_a_shipped_graph_are_named(copy_of):
    folder = copy_of(BUILTIN)
    shutil.copyfile(folder / "codec.safetensors", folder / "dsm.safetensors")
    with pytest.raises(BundleError, match="has no tensor"):
        build(str(folder))


def test_weights_of_another_model_are_named(tiny_large, tiny_small, copy_of):
    folder = copy_of(tiny_large.folder)
    (own_weights,) = folder.glob("dsm_*")
    (other_weights,) = tiny_small.folder.glob("dsm_*")
    shutil.copy(other_weights, own_weights)

    with pytest.raises(BundleError, match="do not fit its config"):
        build(str(folder), voices=[str(tiny_large.voices[0])])


def test_a_file_that_is_damaged_in_the_hubs_cache_is_named(copy_of, tmp_path):
    folder = copy_of(BUILTIN)
    link = folder / "dsm.safetensors"
    blob = tmp_path / "blobs" / digest(link)
    blob.parent.mkdir()
    link.rename(blob)
    link.symlink_to(blob)
    build(str(folder))

    blob.write_bytes(blob.read_bytes()[:-4] + b"flip")
    with pytest.raises(BundleError, match=f"dsm.safetensors is damaged: delete {blob}"):
        build(str(folder))
