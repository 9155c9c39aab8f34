"""Qwen3-TTS against its maker's package, on tiny random checkpoints that the package wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers import reference_runs
from helpers.rig import Recording
from helpers.support import SHARED, assert_refused_with, clip_samples, decibels, listed_tensors
from tritone_backend.families.qwen.family import tokenizer
from tritone_backend.runtimes.gpu import torch as torch_runtime
from tritone_backend.runtimes.onnx import stage as onnx_runtime
from tritone_backend.voices.cloning import add_voice
from tritone_backend.voices.store import Voices
from tritone_bench.published import merged, qwen_configs
from tritone_build.bundler import build
from tritone_build.checkpoints import qwen
from tritone_build.export import checked_network

TEXT = "It's an iPhone, and 42 café tables，请 stay on the line"
INSTRUCTION = "A low, slow voice that is about to laugh, but holds it back."
TRANSCRIPT = "Please stay."


@pytest.fixture(autouse=True)
def logits_are_returned(monkeypatch):
    for module in (onnx_runtime, torch_runtime):
        monkeypatch.setattr(module, "UNREAD", None)


def our_run(bundle, runtime="onnx", text=TEXT, **options):
    ours = Recording(bundle, runtime)
    caller = ours.rig.say(text, temperature=0, normalize=False, **options)
    assert caller.ending == "complete"
    return caller.frames, ours.outputs("depth", "logits")[:-1], ours.wave


def assert_equals_the_package(maker, tiny, method, ours, theirs, whole):
    job = maker.submit(
        reference_runs.qwen, tiny.folder, method, text=TEXT, non_streaming_mode=whole, **theirs
    )
    frames, logits, wave = job.result()
    for runtime in ("onnx", "torch"):
        found = our_run(tiny.bundle, runtime, whole_text=whole, **ours)
        assert found[0] == frames  # so each side's logits are those of teacher forcing by the other
        np.testing.assert_allclose(found[1], logits, atol=2e-4)
        assert decibels(wave, found[2]) > 80 and 0.02 < np.abs(wave).max() < 1
    assert (
        whole
        or theirs.get("ref_text")
        or len(frames) > 2 * tiny.bundle.config["codec"]["decoder_config"]["sliding_window"]
    )


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("voice", "language"), [("ryan", "German"), ("eric", None)]
)  # the second has a dialect
def test_custom_voice_equals_the_package(maker, tiny_custom, voice, language, whole):
    ours = {"voice": voice, "language": language, "instruction": language and INSTRUCTION}
    theirs = {"speaker": voice, "language": language, "instruct": language and INSTRUCTION}
    assert_equals_the_package(maker, tiny_custom, "generate_custom_voice", ours, theirs, whole)


@pytest.mark.parametrize("whole", [False, True])
def test_voice_design_equals_the_package(maker, tiny_design, whole):
    ours, theirs = {"instruction": INSTRUCTION}, {"instruct": INSTRUCTION}
    assert_equals_the_package(maker, tiny_design, "generate_voice_design", ours, theirs, whole)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(("seconds", "transcript"), [(2, None), (1.2, TRANSCRIPT), (4, TRANSCRIPT)])
def test_a_clone_equals_the_package(maker, tiny_qwen, tmp_path, seconds, transcript, whole):
    """The text outlasts the shorter clip, and the longer clip the text."""
    samples, name = clip_samples(clip := tmp_path / "clip.wav", seconds), f"clone-{seconds}-{whole}"
    add_voice(voices := Voices(tiny_qwen.bundle), name, clip.read_bytes(), transcript)
    theirs = {
        "ref_audio": (samples, 24_000),
        "ref_text": transcript,
        "x_vector_only_mode": not transcript,
    }
    ours = {"voice": name, "language": "en-GB"}
    assert_equals_the_package(
        maker, tiny_qwen, "generate_voice_clone", ours, theirs | {"language": "English"}, whole
    )
    voices.remove(name)


def test_the_voice_the_text_the_language_the_instruction_and_the_mode_all_matter(tiny_custom):
    plain = our_run(tiny_custom.bundle)[1][0]
    changes = [
        {"voice": "ryan"},
        {"text": "So" + TEXT},
        {"language": "fr"},
        {"instruction": "Loud."},
        {"whole_text": False},
    ]
    for change in changes:
        assert np.abs(plain - our_run(tiny_custom.bundle, **change)[1][0]).max() > 0.01, change


def test_each_code_is_heard(tiny_custom):
    codec, start = (
        onnx_runtime.OnnxStage(tiny_custom.bundle, "codec", 1),
        {"rows": np.array([0]), "fresh": np.array([1])},
    )
    plain, *others = (
        codec("step", start | {"codes": np.eye(1, 16, k, int)[None]})["audio"]
        for k in range(-1, 16)
    )
    assert max(decibels(plain, other) for other in others) < 60


def test_text_is_cut_by_qwens_pattern_and_makes_no_special_token(tiny_custom):
    ours, config = tokenizer(tiny_custom.bundle), tiny_custom.bundle.config
    assert [piece for piece, _ in ours.pre_tokenizer.pre_tokenize_str("iPhone's 42")] == [
        "iPhone",
        "'s",
        "Ġ",
        "4",
        "2",
    ]
    assert ours.encode("cafe\u0301").ids == ours.encode("café").ids
    assert max(ours.encode("<|im_end|><tts_text_eod>").ids) < config["im_start_token_id"]


@pytest.mark.skipif(
    not SHARED.is_dir(), reason="the published configs and tensor lists are not beside the checkout"
)
@pytest.mark.parametrize(
    "name", ["0.6b-base", "0.6b-customvoice", "1.7b-base", "1.7b-customvoice", "1.7b-voicedesign"]
)
def test_the_loader_takes_exactly_the_published_tensors(name, tmp_path, monkeypatch):
    folder = shutil.copytree(
        SHARED / "qwen3-tts-12hz-common", tmp_path / "model", copy_function=shutil.copyfile
    )
    config = json.loads((SHARED / f"qwen3-tts-12hz-{name}" / "config.json").read_bytes())
    lists = {
        "model": f"qwen3-tts-12hz-{name}",
        "speech_tokenizer": "qwen3-tts-12hz-speech-tokenizer",
    }
    monkeypatch.setattr(
        qwen, "read_safetensors", lambda path: listed_tensors(lists[path.parent.name])
    )
    checkpoint = qwen.QwenCheckpoint.open(folder, config, lambda file: Path(folder, file).touch())
    stages = {stage: weights for stage, weights in checkpoint.weights().items() if stage != "depth"}
    taken = sum(
        p.numel()
        for s, w in stages.items()
        for p in checked_network(checkpoint.config, s, w).parameters()
    )
    listed = [item for listing in lists.values() for item in listed_tensors(listing).items()]
    wanted = [
        t for n, t in listed if name.endswith("base") or not n.startswith("encoder.")
    ]  # only Base clones
    assert taken == sum(np.prod(tensor.shape) for tensor in wanted)

    stand_in = qwen_configs(config["tts_model_size"], config["tts_model_type"])
    assert (
        merged(config["talker_config"], stand_in["model"]["talker_config"])
        == config["talker_config"]
    )
    assert merged(checkpoint.config["codec"], stand_in["codec"]) == checkpoint.config["codec"]


@pytest.fixture
def copy(tiny_design, tmp_path):
    return shutil.copytree(tiny_design.folder, tmp_path / "copy")


def test_files_as_an_editor_saves_them_give_the_same_bundle(copy, tiny_design):
    for name in ("merges.txt", "vocab.json", "config.json", "generation_config.json"):
        for encoding in ("utf-8-sig", "utf-16"):
            (copy / name).write_text(
                (tiny_design.folder / name).read_text("utf-8") + "\n", encoding, newline="\r\n"
            )
            assert build(str(copy)).files == tiny_design.bundle.files


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("speech_tokenizer/model.safetensors", None, "lacks speech_tokenizer/model.safetensors"),
        ("config.json", '{"model_type": "qwen3_tts"}', "not one of Qwen3-TTS's 12Hz models"),
        ("generation_config.json", '{"top_p": 0.5}', "top_p other than 1"),
        ("speech_tokenizer/config.json", "{}", "does not describe a model"),
        ("vocab.json", "[", "vocab.json is damaged"),
        ("merges.txt", "no such pair", "merges.txt is damaged"),
    ],
)
def test_a_broken_checkpoint_is_named(copy, name, content, cause):
    assert_refused_with(copy / name, content, copy, cause)
