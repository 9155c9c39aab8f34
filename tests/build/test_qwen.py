"""Qwen3-TTS against its reference package, on tiny random checkpoints that the package wrote."""

import numpy as np
import pytest

from helpers import reference_runs
from helpers.rig import Recording
from helpers.support import clip_samples, decibels
from tritone_backend.families.qwen.tokenizer import load_tokenizer
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.cloning import add_voice
from tritone_build.bundler import build

pytestmark = pytest.mark.usefixtures("logits_are_returned")

TEXT = "It's an iPhone, and 42 café tables，请 stay on the line"
INSTRUCTION = "A low, slow voice that is about to laugh, but holds it back."
TRANSCRIPT = "Please stay."
CODEBOOKS = 16


@pytest.fixture(scope="module")
def our_run():
    """Speaks greedily. Each bundle's stages are loaded once, as that takes longer than a run."""
    recordings = {}

    def run(bundle, runtime="onnx", text=TEXT, **options):
        key = (bundle.folder, runtime)
        if key not in recordings:
            recordings[key] = Recording(bundle, runtime)
        recording = recordings[key]
        recording.calls.clear()

        caller = recording.rig.say(text, temperature=0, normalize=False, **options)
        assert caller.ending == "complete"
        logits = recording.outputs("depth", "logits")[:-1]  # The last call ended the speech.
        return reference_runs.Run(caller.frames, recording.wave, logits)

    return run


@pytest.fixture(params=[False, True], ids=["streamed", "whole"])
def compare_with_package(request, reference_process, our_run):
    """Asserts that both of our runtimes agree with a method of the package, in each text mode."""
    whole_text = request.param

    def compare(tiny, method, our_options, their_options):
        their_options = {"text": TEXT, "non_streaming_mode": whole_text, **their_options}
        theirs = reference_process.submit(
            reference_runs.qwen, tiny.folder, method, **their_options
        ).result()
        assert 0.02 < np.abs(theirs.wave).max() < 1

        for runtime in ("onnx", "torch"):
            ours = our_run(tiny.bundle, runtime, whole_text=whole_text, **our_options)
            # With the same frames, each side's logits are those of teacher forcing by the other.
            assert ours.frames == theirs.frames
            np.testing.assert_allclose(ours.logits, theirs.logits, atol=2e-4)
            assert decibels(theirs.wave, ours.wave) > 80

        if not whole_text and not their_options.get("ref_text"):
            decoder = tiny.bundle.config["codec"]["decoder_config"]
            assert len(theirs.frames) > 2 * decoder["sliding_window"]

    return compare


@pytest.mark.parametrize(
    ("voice", "language", "instruction"),
    [("ryan", "German", INSTRUCTION), ("eric", None, None)],
    ids=["with-an-instruction", "with-a-dialect"],
)
def test_custom_voice_equals_the_package(
    compare_with_package, tiny_custom, voice, language, instruction
):
    ours = {"voice": voice, "language": language, "instruction": instruction}
    theirs = {"speaker": voice, "language": language, "instruct": instruction}
    compare_with_package(tiny_custom, "generate_custom_voice", ours, theirs)


def test_voice_design_equals_the_package(compare_with_package, tiny_design):
    ours = {"instruction": INSTRUCTION}
    theirs = {"instruct": INSTRUCTION}
    compare_with_package(tiny_design, "generate_voice_design", ours, theirs)


@pytest.mark.parametrize(
    ("seconds", "transcript"),
    [(2, None), (1.2, TRANSCRIPT), (4, TRANSCRIPT)],
    ids=["no-transcript", "text-outlasts-clip", "clip-outlasts-text"],
)
def test_a_clone_equals_the_package(compare_with_package, tiny_qwen, tmp_path, seconds, transcript):
    clip = tmp_path / "clip.wav"
    samples = clip_samples(clip, seconds)
    name = f"clone-{tmp_path.name}"
    voices = Voices(tiny_qwen.bundle)
    add_voice(voices, name, clip.read_bytes(), transcript)

    ours = {"voice": name, "language": "en-GB"}
    theirs = {
        "ref_audio": (samples, 24_000),
        "ref_text": transcript,
        "x_vector_only_mode": not transcript,
        "language": "English",
    }
    compare_with_package(tiny_qwen, "generate_voice_clone", ours, theirs)
    voices.remove(name)


def test_the_voice_the_text_the_language_the_instruction_and_the_mode_all_matter(
    tiny_custom, our_run
):
    changes = [
        {"voice": "ryan"},
        {"text": "So" + TEXT},
        {"language": "fr"},
        {"instruction": "Loud."},
        {"whole_text": False},
    ]
    plain = our_run(tiny_custom.bundle).logits[0]
    for change in changes:
        other = our_run(tiny_custom.bundle, **change).logits[0]
        assert np.abs(plain - other).max() > 0.01, change


def test_each_code_is_heard(tiny_custom):
    codec = OnnxStage(tiny_custom.bundle, "codec", 1)

    def decode(codes):
        inputs = {"rows": np.array([0]), "fresh": np.array([1]), "codes": codes[None, None]}
        return codec("step", inputs)["audio"]

    plain = decode(np.zeros(CODEBOOKS, int))
    for one_code_changed in np.eye(CODEBOOKS, dtype=int):
        assert decibels(plain, decode(one_code_changed)) < 60


def test_text_is_cut_by_qwens_pattern_and_makes_no_special_token(tiny_custom):
    tokenizer = load_tokenizer(tiny_custom.bundle)
    pieces = [piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str("iPhone's 42")]
    assert pieces == ["iPhone", "'s", "Ġ", "4", "2"]
    assert tokenizer.encode("cafe\u0301").ids == tokenizer.encode("café").ids

    first_special_id = tiny_custom.bundle.config["im_start_token_id"]
    assert max(tokenizer.encode("<|im_end|><tts_text_eod>").ids) < first_special_id


def test_files_as_an_editor_saves_them_give_the_same_bundle(tiny_design, copy_of):
    folder = copy_of(tiny_design.folder)
    for name in ("merges.txt", "vocab.json", "config.json", "generation_config.json"):
        text = (tiny_design.folder / name).read_text("utf-8") + "\n"
        for encoding in ("utf-8-sig", "utf-16"):
            (folder / name).write_text(text, encoding, newline="\r\n")
            assert build(str(folder)).files == tiny_design.bundle.files
