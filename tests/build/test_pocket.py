"""Pocket TTS against its maker's package, on a tiny random checkpoint that the package wrote."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

from helpers import reference_runs
from helpers.rig import Recording
from helpers.support import (
    SENTENCE,
    SHARED,
    assert_refused_with,
    clip_samples,
    decibels,
    listed_tensors,
)
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.pocket.family import PocketDriver
from tritone_backend.voices.store import Voices
from tritone_bench import reference_packages
from tritone_bench.published import merged
from tritone_build.bundler import build
from tritone_build.checkpoints import pocket, pocket_published
from tritone_build.export import checked_network

# The second sentence has a prompt of two pieces, and is too long for the package to put it with the first.
TEXT = "it’s nearly time for all of us to go home now. Quixotic zebras jinx my big fjord waltz, quickly; shall we"


def assert_equals_the_package(maker, tiny, bundle, voice, text, runtime="onnx"):
    ours = Recording(bundle, runtime)
    caller = ours.rig.say(text, voice=voice[0], seed=3, normalize=False)
    noises = []
    for arrays, _ in ours.calls["temporal"]:
        noises += [[]] * arrays["fresh"][0]
        noises[-1] += list(arrays.get("noise", ()))
    latents, wave = maker.submit(
        reference_runs.pocket, tiny.folder, text, voice[1], noises
    ).result()
    np.testing.assert_allclose(caller.frames, latents, atol=2e-4)
    assert decibels(wave, ours.wave) > 80 and 0.02 < np.abs(wave).max() < 1
    return caller, noises


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_latents_endings_and_waveform_equal_the_packages(maker, tiny_pocket, runtime):
    voice = "jean", tiny_pocket.folder / "embeddings" / "jean.safetensors"
    caller, noises = assert_equals_the_package(
        maker, tiny_pocket, tiny_pocket.bundle, voice, TEXT, runtime
    )
    assert (
        caller.ending == "complete"
        and len(noises) == 2
        and np.std(noises[0]) == pytest.approx(0.3**0.5, rel=0.15)
    )
    assert_equals_the_package(
        maker, tiny_pocket, tiny_pocket.bundle, voice, "Oh, yes", runtime
    )  # ends two frames later


def test_a_cloned_voice_equals_the_packages(maker, tiny_pocket, tmp_path):
    samples = clip_samples(clip := tmp_path / "cy.wav", 3.1, quiet_s=0.5)
    bundle = build(str(tiny_pocket.folder), voices=[str(clip)])
    assert_equals_the_package(maker, tiny_pocket, bundle, ("cy", samples), SENTENCE)
    assert Voices(bundle).tensors(0)["keys"].shape[2] == 1 + 34  # without the quiet end


def test_the_voice_and_the_text_matter(tiny_pocket):
    rig = Recording(tiny_pocket.bundle).rig
    plain = rig.say(SENTENCE).frames[0]
    for other in (rig.say(SENTENCE, voice="jean"), rig.say(SENTENCE.replace("line", "boat"))):
        assert np.abs(np.subtract(plain, other.frames[0])).max() > 1e-3


def test_speech_that_never_ends_stops_at_the_packages_cap_as_a_runaway(tiny_pocket):
    bundle = replace(
        tiny_pocket.bundle, config=tiny_pocket.bundle.config | {"default_eos_threshold": 1e9}
    )
    caller, tokens = (
        Recording(bundle).rig.say(f"{SENTENCE} More."),
        PocketDriver(Voices(bundle)).tokens(SENTENCE),
    )
    assert (caller.ending, len(caller.frames)) == ("runaway", np.ceil((len(tokens) / 3 + 2) * 12.5))


@pytest.mark.parametrize("name", pocket_published.MODELS)
def test_each_published_model_has_the_packages_files_sizes_and_text(maker, tiny_pocket, name):
    model = pocket_published.MODELS[name]
    theirs, folder = (
        reference_packages.pocket_config(source := model.folder or name),
        f"languages/{source}",
    )
    assert (
        theirs["weights_path"]
        == f"hf://{pocket_published.GATED}/{folder}/model.safetensors@{model.gated}"
    )
    assert theirs["weights_path_without_voice_cloning"].endswith(
        f"{folder}/model.safetensors@{model.open}"
    )
    assert theirs["flow_lm"]["lookup_table"]["tokenizer_path"].endswith(
        f"{folder}/tokenizer.json@{model.tokenizer}"
    )
    ours = pocket.checked_config(pocket_published.config(name), name)
    assert merged(theirs := pocket.checked_config(theirs, name), ours) == theirs

    texts = [
        '"Oui?", dit-il; «non» – ¿qué: [sí]—',
        "élan, ",
        'so (he said) "well,"',
        "it’s 3.5",
        "done.)",
        "wait - -",
    ]
    family = PocketDriver(
        Voices(replace(tiny_pocket.bundle, config=tiny_pocket.bundle.config | ours))
    )
    assert [family.prepared(text.strip()) for text in texts] == maker.submit(
        reference_runs.pocket_texts, source, texts
    ).result()


@pytest.mark.parametrize(
    "name", ["english_2026-01", "english_drifting_26-09", "english_7m_2026-10"]
)
def test_the_other_layouts_are_refused(name):
    with pytest.raises(BundleError, match="is implemented"):
        pocket.checked_config(reference_packages.pocket_config(name), name)


@pytest.mark.skipif(
    not SHARED.is_dir(), reason="the published tensor lists are not beside the checkout"
)
@pytest.mark.parametrize(
    ("name", "listing"), [("english", "pocket-tts-6l"), ("german_24l", "pocket-tts-24l")]
)
def test_the_loader_takes_exactly_the_published_tensors(name, listing, monkeypatch):
    monkeypatch.setattr(pocket, "read_safetensors", lambda _: listed_tensors(listing))
    checkpoint = pocket.PocketCheckpoint(
        pocket.checked_config(pocket_published.config(name), name), [None, None], {}, name
    )
    stages = checkpoint.weights()
    networks = [
        checked_network(checkpoint.config, stage, stages[stage])
        for stage in ("temporal", "codec", "encoder")
    ]
    assert sum(len(network.state_dict()) for network in networks) == len(listed_tensors(listing))


@pytest.fixture
def copy(tiny_pocket, tmp_path):
    return shutil.copytree(tiny_pocket.folder, tmp_path / "copy")


def test_weights_with_an_encoder_of_zeros_speak_and_refuse_to_clone(copy, tmp_path):
    tensors = load_file(copy / "model.safetensors")
    save_file(
        {n: t * (not n.startswith("mimi.encoder")) for n, t in tensors.items()},
        copy / "model.safetensors",
    )
    assert Recording(build(str(copy))).rig.say(SENTENCE).ending == "complete"
    clip_samples(clip := tmp_path / "cy.wav", 2)
    with pytest.raises(BundleError, match=r"cannot clone .* Accept the terms"):
        build(str(copy), voices=[str(clip)])


def test_a_preset_in_the_older_layout_with_nan_past_its_end_is_the_same_voice(copy, tiny_pocket):
    older = {}
    for name, cache in load_file(path := copy / "embeddings" / "alba.safetensors").items():
        if name.endswith("/cache"):
            older[name] = np.concatenate([cache, cache * np.nan], 2)
            older[name.replace("cache", "current_end")] = np.zeros(cache.shape[2])
    save_file(older, path)
    assert build(str(copy)).files == tiny_pocket.bundle.files
    save_file({name: tensor[..., :8] for name, tensor in older.items()}, path)
    with pytest.raises(BundleError, match=r"alba\.safetensors must hold this model's"):
        build(str(copy), voices=["alba"])


def test_files_as_an_editor_saves_them_give_the_same_bundle(copy, tiny_pocket):
    config = yaml.safe_load((copy / "config.yaml").read_bytes())
    (copy / "config.yaml").write_text(
        yaml.safe_dump(config, allow_unicode=True), "utf-16", newline="\r\n"
    )
    tokenizer = json.dumps(json.loads((copy / "tokenizer.json").read_bytes()), indent=1)
    (copy / "tokenizer.json").write_text(tokenizer, "utf-8-sig", newline="\r\n")
    built = build(str(copy))
    assert (built.files, built.config) == (tiny_pocket.bundle.files, tiny_pocket.bundle.config)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.yaml", None, "needs one YAML config"),
        ("config.yaml", "a: [", "cannot read"),
        ("config.yaml", "words", "not a config of Pocket TTS"),
        ("tokenizer.json", None, "lacks tokenizer.json"),
        ("tokenizer.json", "{}", "tokenizer.json is damaged"),
        ("model.safetensors", "nonsense", "model.safetensors is damaged"),
    ],
)
def test_a_broken_checkpoint_is_named(copy, name, content, cause):
    assert_refused_with(copy / name, content, copy, cause)
