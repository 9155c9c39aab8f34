"""Pocket TTS against its reference package, on a tiny random checkpoint that the package wrote."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

from helpers import reference_runs
from helpers.rig import Recording
from helpers.support import SENTENCE, clip_samples, decibels
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.registry import load_driver
from tritone_backend.voices.catalog import Voices
from tritone_bench.random_models.published import merged
from tritone_bench.reference import reference_packages
from tritone_build.bundler import build
from tritone_build.checkpoints import pocket_published
from tritone_build.checkpoints.pocket_config import checked_config

# The second sentence is too long for the package to put it with the first, and its prompt takes
# two prefill chunks.
TEXT = (
    "it’s nearly time for all of us to go home now. "
    "Quixotic zebras jinx my big fjord waltz, quickly; shall we"
)
UNTIDY_TEXTS = [
    '"Oui?", dit-il; «non» – ¿qué: [sí]—',
    "élan, ",
    'so (he said) "well,"',
    "it’s 3.5",
    "done.)",
    "wait - -",
]


def noise_by_passage(recording):
    """The noise that our engine drew for each frame of each passage."""
    passages = []
    for inputs, _ in recording.calls["temporal"]:
        if inputs["fresh"][0]:
            passages.append([])
        passages[-1].extend(inputs.get("noise", ()))
    return passages


@pytest.fixture
def compare_with_package(reference_process, tiny_pocket):
    """Has both sides speak with the same noise, and asserts that they agree."""

    def compare(recording, text, our_voice, their_voice):
        caller = recording.rig.say(text, voice=our_voice, seed=3, normalize=False)
        noises = noise_by_passage(recording)
        job = reference_process.submit(
            reference_runs.pocket, tiny_pocket.folder, text, their_voice, noises
        )
        theirs = job.result()

        np.testing.assert_allclose(caller.frames, theirs.frames, atol=2e-4)
        assert decibels(theirs.wave, recording.wave) > 80
        assert 0.02 < np.abs(theirs.wave).max() < 1
        return caller

    return compare


def with_config(bundle, changes):
    return replace(bundle, config=bundle.config | changes)


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_latents_endings_and_waveform_equal_the_packages(
    compare_with_package, tiny_pocket, runtime
):
    preset = tiny_pocket.folder / "embeddings" / "jean.safetensors"
    recording = Recording(tiny_pocket.bundle, runtime)
    caller = compare_with_package(recording, TEXT, "jean", preset)
    assert caller.ending == "complete"

    noises = noise_by_passage(recording)
    assert len(noises) == 2
    assert np.std(noises[0]) == pytest.approx(0.3**0.5, rel=0.15)

    # A text this short goes on for two more frames after its end.
    recording.calls.clear()
    compare_with_package(recording, "Oh, yes", "jean", preset)


def test_a_cloned_voice_equals_the_packages(compare_with_package, tiny_pocket, tmp_path):
    clip = tmp_path / "cy.wav"
    samples = clip_samples(clip, 3.1, quiet_s=0.5)
    bundle = build(str(tiny_pocket.folder), voices=[str(clip)])
    compare_with_package(Recording(bundle), SENTENCE, "cy", samples)

    positions = Voices(bundle).tensors(0)["keys"].shape[2]
    assert positions == 1 + 34  # The quiet end is left out.


def test_the_voice_and_the_text_matter(tiny_pocket):
    rig = Recording(tiny_pocket.bundle).rig
    plain = rig.say(SENTENCE)
    other_voice = rig.say(SENTENCE, voice="jean")
    other_text = rig.say(SENTENCE.replace("line", "boat"))
    for other in (other_voice, other_text):
        assert np.abs(np.subtract(plain.frames[0], other.frames[0])).max() > 1e-3


def test_speech_that_never_ends_stops_at_the_packages_cap_as_a_runaway(tiny_pocket):
    bundle = with_config(tiny_pocket.bundle, {"default_eos_threshold": 1e9})
    recording = Recording(bundle)
    caller = recording.rig.say(f"{SENTENCE} More.")

    tokens = load_driver(Voices(bundle)).tokens(SENTENCE)
    cap_s = len(tokens) / 3 + 2
    assert caller.ending == "runaway"

    passage_starts = np.flatnonzero([call["fresh"][0] for call, _ in recording.calls["codec"]])
    first_passage = recording.calls["codec"][: passage_starts[1]]
    assert sum(call["codes"].shape[1] for call, _ in first_passage) == np.ceil(cap_s * 12.5)


@pytest.mark.parametrize("name", pocket_published.MODELS)
def test_each_published_model_has_the_packages_files_sizes_and_text(
    reference_process, tiny_pocket, name
):
    model = pocket_published.MODELS[name]
    source = model.folder or name
    theirs = reference_packages.pocket_config(source)

    weights = f"languages/{source}/model.safetensors"
    tokenizer = f"languages/{source}/tokenizer.json"
    their_tokenizer = theirs["flow_lm"]["lookup_table"]["tokenizer_path"]
    assert theirs["weights_path"] == f"hf://{pocket_published.GATED}/{weights}@{model.gated}"
    assert theirs["weights_path_without_voice_cloning"].endswith(f"{weights}@{model.open}")
    assert their_tokenizer.endswith(f"{tokenizer}@{model.tokenizer}")

    our_settings = checked_config(pocket_published.config(name), name)
    their_settings = checked_config(theirs, name)
    assert merged(their_settings, our_settings) == their_settings

    driver = load_driver(Voices(with_config(tiny_pocket.bundle, our_settings)))
    our_texts = [driver.prepared(text.strip()) for text in UNTIDY_TEXTS]
    job = reference_process.submit(reference_runs.pocket_texts, source, UNTIDY_TEXTS)
    assert our_texts == job.result()


@pytest.mark.parametrize(
    "name", ["english_2026-01", "english_drifting_26-09", "english_7m_2026-10"]
)
def test_the_other_layouts_are_refused(name):
    with pytest.raises(BundleError, match="is implemented"):
        checked_config(reference_packages.pocket_config(name), name)


def test_weights_with_an_encoder_of_zeros_speak_and_refuse_to_clone(tiny_pocket, copy_of, tmp_path):
    folder = copy_of(tiny_pocket.folder)
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in tensors.items():
        if name.startswith("mimi.encoder"):
            tensors[name] = np.zeros_like(tensor)
    save_file(tensors, folder / "model.safetensors")
    assert Recording(build(str(folder))).rig.say(SENTENCE).ending == "complete"

    clip = tmp_path / "cy.wav"
    clip_samples(clip, 2)
    with pytest.raises(BundleError, match=r"cannot clone .* Accept the terms"):
        build(str(folder), voices=[str(clip)])


def test_a_preset_in_the_older_layout_with_nan_past_its_end_is_the_same_voice(tiny_pocket, copy_of):
    folder = copy_of(tiny_pocket.folder)
    preset = folder / "embeddings" / "alba.safetensors"
    older = {}
    for name, cache in load_file(preset).items():
        if name.endswith("/cache"):
            older[name] = np.concatenate([cache, cache * np.nan], 2)
            older[name.replace("cache", "current_end")] = np.zeros(cache.shape[2])
    save_file(older, preset)
    assert build(str(folder)).files == tiny_pocket.bundle.files

    too_narrow = {name: tensor[..., :8] for name, tensor in older.items()}
    save_file(too_narrow, preset)
    with pytest.raises(BundleError, match=r"alba\.safetensors must hold this model's"):
        build(str(folder), voices=["alba"])


def test_files_as_an_editor_saves_them_give_the_same_bundle(tiny_pocket, copy_of):
    folder = copy_of(tiny_pocket.folder)
    config = yaml.safe_load((folder / "config.yaml").read_bytes())
    config_text = yaml.safe_dump(config, allow_unicode=True)
    (folder / "config.yaml").write_text(config_text, "utf-16", newline="\r\n")

    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokenizer_text = json.dumps(tokenizer, indent=1)
    (folder / "tokenizer.json").write_text(tokenizer_text, "utf-8-sig", newline="\r\n")

    built = build(str(folder))
    assert built.files == tiny_pocket.bundle.files
    assert built.config == tiny_pocket.bundle.config
