"""The voices that a build is given: presets, clips and embeddings, and those that it refuses."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from helpers.kyutai import write_clip
from helpers.rig import Rig
from helpers.support import same_frames, tritone
from tritone_backend.bundles.manifest import BundleError
from tritone_build.bundler import build
from tritone_build.checkpoints.kyutai_voices import Clips
from tritone_build.voices import VoiceFinder

WAV_HEADER_BYTES = 44


def voice_digests(bundle):
    indexes = range(len(bundle.voices))
    return [bundle.files[f"voice.{index}.safetensors"] for index in indexes]


def test_a_saved_bundle_keeps_its_voices_and_can_take_new_ones(tiny, tmp_path):
    assert build(str(tiny.bundle.folder)) == tiny.bundle

    adas_file = tiny.voices[0]
    cys_file = shutil.copy(adas_file, tmp_path / adas_file.name.replace("ada", "cy"))
    other = build(str(tiny.bundle.folder), voices=["bo", str(cys_file)]).verify()
    ada, bo = voice_digests(tiny.bundle)
    assert other.voices == ["bo", "cy"]
    assert voice_digests(other) == [bo, ada]


def test_say_takes_a_checkpoint_and_a_voices_file(tiny_small, tmp_path):
    output = tmp_path / "out.wav"
    model = ["--model", tiny_small.folder, "--voice", tiny_small.voices[1]]
    assert tritone("say", "Hello.", *model, "--local", "-o", output).stderr == b""
    assert output.stat().st_size > 20_000


def write_silence(path):
    header = write_clip(path, 2).read_bytes()[:WAV_HEADER_BYTES]
    path.write_bytes(header + bytes(96_000))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: write_clip(path, 0.5), "shorter than 1 s"),
        (lambda path: write_clip(path, 31), "limit of 30 s"),
        (write_silence, "is silent"),
        (lambda path: path.write_text("words"), "not audio"),
        (lambda path: path.write_text(""), "not audio"),
        (lambda path: None, "neither a file here nor a path in kyutai/tts-voices"),
    ],
)
def test_a_clip_that_cannot_be_a_voice_is_named(tmp_path, write, cause):
    clip = tmp_path / "cy.wav"
    write(clip)
    finder = VoiceFinder(Clips(), presets={}, weights_sha256="")
    with pytest.raises(BundleError, match=rf"cy\.wav.* {cause}"):
        finder.find([str(clip)])


def test_a_voice_or_a_setting_that_does_not_fit_the_model_is_named(tiny_large, tmp_path):
    def assert_refused(cause, **options):
        with pytest.raises(BundleError, match=cause):
            build(str(tiny_large.folder), **options)

    clip = write_clip(tmp_path / "cy.wav", 2)
    assert_refused("cannot clone from audio", voices=[str(clip)])

    too_wide = tmp_path / "wide.safetensors"
    save_file({"speaker_wavs": np.zeros((1, 512, 125), np.float32)}, too_wide)
    assert_refused(r"shape \[1, 12, 125\]", voices=[str(too_wide)])

    ada = str(tiny_large.voices[0])
    assert_refused("two voices would be named 'ada'", voices=[ada, ada])
    assert_refused("from 2 to 32", codebooks=33)


def test_qwens_default_voice_is_aiden_and_the_others_keep_their_order(tiny_custom):
    assert tiny_custom.bundle.voices[:3] == ["aiden", "serena", "vivian"]
    rig = Rig(tiny_custom.bundle)
    assert same_frames(rig.say("Hello."), rig.say("Hello.", voice="Aiden"))


def fill_with_nan(preset):
    tensors = load_file(preset)
    for name, tensor in tensors.items():
        if name.endswith("/cache"):
            tensors[name] = tensor * np.nan
    save_file(tensors, preset)


def cut_short(preset):
    preset.write_bytes(preset.read_bytes()[:-9])


def swap_for_another_models(preset):
    save_file({"speaker": np.ones(3)}, preset)


@pytest.mark.parametrize("spoil", [fill_with_nan, cut_short, swap_for_another_models])
def test_a_preset_that_fails_its_checks_is_left_out_unless_it_was_named_or_is_the_last(
    tiny_pocket, copy_of, spoil
):
    folder = copy_of(tiny_pocket.folder)
    spoil(folder / "embeddings" / "alba.safetensors")
    built = build(str(folder))
    assert built.voices == ["jean"]
    assert build(str(folder), voices=["default"]).files == built.files

    from_the_cache = tritone("build", folder, text=True)
    assert from_the_cache.returncode == 0
    assert from_the_cache.stderr.count("the preset alba is left out") == 1

    with pytest.raises(BundleError, match=r"alba\.safetensors"):
        build(str(folder), voices=["jean", "alba"])

    spoil(folder / "embeddings" / "jean.safetensors")
    with pytest.raises(BundleError, match="none of this model's presets"):
        build(str(folder))
