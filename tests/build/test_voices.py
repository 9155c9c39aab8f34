import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from helpers.kyutai import write_clip
from helpers.rig import Rig
from helpers.support import same_frames, tritone
from tritone_backend.bundles.manifest import BundleError
from tritone_build.bundler import build
from tritone_build.voices import find_voices


def test_a_saved_bundle_keeps_its_voices_and_can_take_new_ones(tiny, tmp_path):
    new = shutil.copy(tiny.voices[0], tmp_path / tiny.voices[0].name.replace("ada", "cy"))
    assert build(str(tiny.bundle.folder)) == tiny.bundle
    other = build(str(tiny.bundle.folder), voices=["bo", str(new)]).verify()
    assert other.voices == ["bo", "cy"]
    assert [other.files[f"voice.{i}.safetensors"] for i in (1, 0)] == [
        tiny.bundle.files[f"voice.{i}.safetensors"] for i in (0, 1)
    ]


def test_say_takes_a_checkpoint_and_a_voices_file(tiny_small, tmp_path):
    args = (
        "--model",
        tiny_small.folder,
        "--voice",
        tiny_small.voices[1],
        "--local",
        "-o",
        tmp_path / "out.wav",
    )
    assert tritone("say", "Hello.", *args).stderr == b""
    assert (tmp_path / "out.wav").stat().st_size > 20_000


def silent(path):
    path.write_bytes(write_clip(path, 2).read_bytes()[:44] + bytes(96_000))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: write_clip(path, 0.5), "shorter than 1 s"),
        (lambda path: write_clip(path, 31), "limit of 30 s"),
        (silent, "is silent"),
        (lambda path: path.write_text("words"), "not audio"),
        (lambda path: path.write_text(""), "not audio"),
        (lambda path: None, "neither a file here nor a path in kyutai/tts-voices"),
    ],
)
def test_a_clip_that_cannot_be_a_voice_is_named(tmp_path, write, cause):
    write(tmp_path / "cy.wav")
    with pytest.raises(BundleError, match=rf"cy\.wav.* {cause}"):
        find_voices([str(tmp_path / "cy.wav")], {"cross_attention": False})


def test_a_voice_or_a_setting_that_does_not_fit_the_model_is_named(tiny_large, tmp_path):
    save_file(
        {"speaker_wavs": np.zeros((1, 512, 125), np.float32)}, wide := tmp_path / "wide.safetensors"
    )
    for options, cause in [
        ({"voices": [str(write_clip(tmp_path / "cy.wav", 2))]}, "cannot clone from audio"),
        ({"voices": [str(wide)]}, r"shape \[1, 12, 125\]"),
        ({"voices": [str(tiny_large.voices[0])] * 2}, "two voices would be named 'ada'"),
        ({"codebooks": 33}, "from 2 to 32"),
    ]:
        with pytest.raises(BundleError, match=cause):
            build(str(tiny_large.folder), **options)


def test_weights_of_another_model_are_named(tiny_large, tiny_small, tmp_path):
    folder = shutil.copytree(tiny_large.folder, tmp_path / "mixed")
    shutil.copy(next(tiny_small.folder.glob("dsm_*")), next(folder.glob("dsm_*")))
    with pytest.raises(BundleError, match="do not fit its config"):
        build(str(folder), voices=[str(tiny_large.voices[0])])


def test_qwens_default_voice_is_aiden_and_the_others_keep_their_order(tiny_custom):
    assert tiny_custom.bundle.voices[:3] == ["aiden", "serena", "vivian"]
    rig = Rig(tiny_custom.bundle)
    assert same_frames(rig.say("Hello."), rig.say("Hello.", voice="Aiden"))


def with_nan(path):
    tensors = load_file(path)
    for name, tensor in tensors.items():
        if name.endswith("/cache"):
            tensors[name] = tensor * np.nan
    save_file(tensors, path)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def of_another_model(path):
    save_file({"speaker": np.ones(3)}, path)


@pytest.mark.parametrize("spoil", [with_nan, cut_short, of_another_model])
def test_a_preset_that_fails_its_checks_is_left_out_unless_it_was_named_or_is_the_last(
    tiny_pocket, tmp_path, spoil
):
    folder = shutil.copytree(tiny_pocket.folder, tmp_path / "copy")
    spoil(folder / "embeddings" / "alba.safetensors")
    assert build(str(folder)).voices == ["jean"]
    assert build(str(folder), voices=["default"]).files == build(str(folder)).files

    from_the_cache = tritone("build", folder, text=True)
    assert from_the_cache.returncode == 0
    assert from_the_cache.stderr.count("the preset alba is left out") == 1

    with pytest.raises(BundleError, match=r"alba\.safetensors"):
        build(str(folder), voices=["jean", "alba"])
    spoil(folder / "embeddings" / "jean.safetensors")
    with pytest.raises(BundleError, match="none of this model's presets"):
        build(str(folder))
