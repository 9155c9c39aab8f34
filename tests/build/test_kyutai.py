"""Both of Kyutai's models against the `moshi` package, on tiny random checkpoints."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import torch

from helpers import kyutai
from helpers.rig import Recording
from helpers.support import decibels
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.voices.catalog import Voices
from tritone_build.checkpoints.dsm import BUILTIN
from tritone_build.networks.dsm import Dsm

pytestmark = pytest.mark.usefixtures("logits_are_returned")

TURNS = ["It’s (nearly) 9:30. Shall we go?", "Not yet.", "Soon"]
GUIDANCE = 2.5
DELAY_STEPS = 16


@dataclass
class Run:
    """All that a model did for one text, from the first step of the text on."""

    text_logits: np.ndarray
    audio_logits: np.ndarray
    word_steps: list
    frames: list
    wave: np.ndarray
    # The step of each row of `text_logits`. Our call of several steps gives the last one's row.
    steps: list | None = None


@cache
@torch.no_grad()
def moshi_run(tiny, codebooks):
    from moshi.models.tts import TTSModel

    info = kyutai.moshi_info(tiny.folder)
    model = TTSModel.from_checkpoint_info(info, dtype=torch.float32, temp=0, n_q=codebooks)
    text_logits = []
    passes = []
    model.lm.text_linear.register_forward_hook(lambda _, __, out: text_logits.append(out[0, 0]))
    for head in model.lm.linears:
        head.register_forward_hook(lambda _, __, out: passes.append(out[:, 0]))

    if model.multi_speaker:
        script = model.prepare_script(TURNS, padding_between=1)
        attributes = model.make_condition_attributes(tiny.voices[::-1], GUIDANCE)
        result = model.generate([script], [attributes])
        start = 0
    else:
        script = model.prepare_script([" ".join(TURNS)], padding_between=1)
        prefix = model.get_prefix(tiny.voices[1])
        model.cfg_coef = GUIDANCE
        result = model.generate([script], [], prefixes=[prefix])
        start = prefix.shape[1]

    frames = [frame[:, 1:] for frame in result.frames[model.delay_steps :]]
    with model.mimi.streaming(1):
        wave = [model.mimi.decode(frame)[0, 0] for frame in frames]

    # With one branch, the first row is also the last, and guidance changes nothing.
    guided = torch.stack([rows[-1] + GUIDANCE * (rows[0] - rows[-1]) for rows in passes])
    # To us, "9:30." is one word.
    word_steps = [step - start for word, step in result.all_transcripts[0] if word != "30."]
    return Run(
        text_logits=torch.stack(text_logits[start:]).numpy(),
        audio_logits=guided.unflatten(0, (-1, codebooks))[start:].numpy(),
        word_steps=word_steps,
        frames=[frame.flatten().tolist() for frame in frames[start:]],
        wave=torch.cat(wave[start:]).numpy(),
    )


def open_stream(recording, turns, **changes):
    options = {"voice": "bo", "guidance": GUIDANCE, "temperature": 0, "normalize": False}
    separator = " "
    if recording.rig.bundle.config["cross_attention"]:
        options["second_voice"] = "ada"
        separator = "<turn/>"

    options.update(changes)
    return recording.rig.open(**options).write(separator.join(turns), end=True)


def our_run(bundle, runtime="onnx"):
    recording = Recording(bundle, runtime)
    caller = open_stream(recording, TURNS)

    word_starts = {}
    steps = []
    while recording.rig.turn():
        generation = caller.stream.generation
        if caller.ending is not None or generation is None:
            continue
        word_starts.update(generation.starts)
        if len(steps) < len(recording.calls["temporal"]):
            steps.append(generation.feed.fed - 1)
    assert caller.ending == "complete"

    return Run(
        text_logits=recording.outputs("temporal", "logits"),
        audio_logits=[outputs["logits"][0] for _, outputs in recording.calls["depth"]],
        word_steps=list(word_starts),
        frames=caller.frames,
        wave=recording.wave,
        steps=steps,
    )


def assert_equal_runs(ours, theirs):
    assert ours.word_steps == theirs.word_steps
    assert ours.frames == theirs.frames

    # With the same ids on every step, each side's logits are those of teacher forcing by the other.
    np.testing.assert_allclose(ours.text_logits, theirs.text_logits[ours.steps], atol=2e-4)

    # Depth runs from the end of the delay. On its first two steps, only one codebook is due.
    depth_steps = ours.steps[-len(ours.audio_logits) :]
    assert depth_steps == list(range(DELAY_STEPS, len(theirs.text_logits)))
    assert [len(logits) for logits in ours.audio_logits[:3]] == [1, 1, len(ours.frames[0])]
    for found, expected in zip(ours.audio_logits, theirs.audio_logits, strict=True):
        np.testing.assert_allclose(found, expected[: len(found)], atol=2e-4)

    assert decibels(theirs.wave, ours.wave) > 80


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_logits_words_and_waveform_equal_moshis(tiny, runtime):
    config = tiny.bundle.config
    theirs = moshi_run(tiny, config["n_q"])
    assert_equal_runs(our_run(tiny.bundle, runtime), theirs)

    # The comparison means something: the rings wrapped, the sound varied, and words were chosen.
    assert len(theirs.frames) > 2 * config["context"] > config["mimi"]["transformer"]["context"]
    assert 0.02 < np.abs(theirs.wave).max() < 1
    assert len(np.unique(theirs.frames)) > config["card"] / 2
    assert 0.1 < np.mean(theirs.text_logits.argmax(1) == 0) < 0.9


def test_fewer_codebooks_equal_moshis(few_codebooks):
    ours = our_run(few_codebooks.bundle)
    assert_equal_runs(ours, moshi_run(few_codebooks, 3))
    assert len(ours.frames[0]) == 3


def test_the_voices_the_text_and_the_guidance_all_matter(tiny):
    recording = Recording(tiny.bundle)

    def first_logits(turns=TURNS[:1], **changes):
        recording.calls.clear()
        caller = open_stream(recording, turns, **changes)
        recording.rig.run()
        assert caller.ending == "complete"
        _, outputs = recording.calls["depth"][0]
        return outputs["logits"][0][0]

    changes = [{"voice": "ada"}, {"guidance": 1.5}, {"turns": [TURNS[0].replace("It", "So")]}]
    if tiny.bundle.config["cross_attention"]:
        changes.append({"second_voice": "bo"})

    plain = first_logits()
    for change in changes:
        assert np.abs(plain - first_logits(**change)).max() > 0.01, change


def test_each_code_is_heard(tiny):
    codec = OnnxStage(tiny.bundle, "codec", 1)
    codebooks = tiny.bundle.config["codebooks"]

    def decode(codes):
        inputs = {"rows": np.array([0]), "fresh": np.array([1]), "codes": codes[None, None]}
        return codec("step", inputs)["audio"]

    plain = decode(np.zeros(codebooks, int))
    for one_code_changed in np.eye(codebooks, dtype=int):
        assert decibels(plain, decode(one_code_changed)) < 40


@torch.no_grad()
def test_the_streaming_encoder_equals_moshi_on_a_whole_clip_past_its_window(tiny_small):
    import sphn

    mimi = kyutai.moshi_info(tiny_small.folder).get_mimi()
    samples, _ = sphn.read(tiny_small.voices[1])
    theirs = mimi.encode(torch.from_numpy(samples)[None])[0, :, :-2].T.numpy()
    assert Voices(tiny_small.bundle).tensors(1)["codes"].tolist() == theirs.tolist()

    window = tiny_small.bundle.config["mimi"]["transformer"]["context"]
    assert 2 * len(theirs) > 3 * window
    assert len(np.unique(theirs, axis=0)) > len(theirs) / 2


def built_in_voice_in_moshi():
    from moshi.models.loaders import get_moshi_lm

    config = json.loads((BUILTIN / "config.json").read_bytes())
    weights = BUILTIN / config["moshi_name"]
    for key in ("model_type", "tts_config", "lm_gen_config", "tokenizer_name", "moshi_name"):
        del config[key]
    return get_moshi_lm(weights, config, dtype=torch.float32)


@torch.no_grad()
def test_the_built_in_voice_computes_the_same_in_moshi(moshi):
    ours = Dsm.load(BUILTIN)
    theirs = built_in_voice_in_moshi()
    torch.manual_seed(0)
    zero = torch.zeros(1, 1)

    state = ours.state(1)
    with theirs.streaming(1):
        for _ in range(ours.config.context + 5):
            ids = torch.randint(ours.config.text_card, (1, 1 + ours.config.n_q))
            hidden, logits = theirs.forward_text(ids[..., None])
            inputs = {
                "last_text": ids[:, :1],
                "last_codes": ids[:, 1:],
                "text_choices": ids[:, :2],
                "text_temperature": zero,
                "text_uniform": zero,
            }
            step = ours.temporal(state | inputs)
            state["position"] = step["position"]
            np.testing.assert_allclose(step["logits"], logits[:, 0, 0], atol=1e-3)

    uniform = torch.full((1, ours.config.dep_q), 0.5)
    frame = ours.depth(step | {"temperature": zero, "uniform": uniform})
    previous_ids = torch.cat([step["text"], frame["codes"][:, :-1]], 1)
    with theirs.depformer.streaming(1):
        for codebook, previous in enumerate(previous_ids.unbind(1)):
            logits = theirs.forward_depformer(codebook, previous[:, None, None], hidden)
            np.testing.assert_allclose(frame["logits"][:, codebook], logits[:, 0, 0], atol=1e-3)
