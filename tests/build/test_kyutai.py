"""Both of Kyutai's models against the `moshi` package, on tiny random checkpoints that it wrote."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import torch

from helpers import kyutai
from helpers.rig import Recording
from helpers.support import SHARED, decibels
from tritone_backend.runtimes.gpu import torch as torch_runtime
from tritone_backend.runtimes.onnx import stage as onnx_runtime
from tritone_backend.voices.store import Voices
from tritone_bench.published import kyutai_config
from tritone_build.checkpoints.dsm import BUILTIN
from tritone_build.checkpoints.parts import Stored
from tritone_build.export import checked_network
from tritone_build.networks.dsm import Dsm

TURNS = ['It’s (nearly) 9:30.<break time="0.5s"/> Shall we go?', "Not yet.", "Soon"]


@dataclass
class Run:
    """All that a model did for one text, from the first step of the text on."""

    text_logits: np.ndarray
    audio_logits: np.ndarray
    word_steps: list
    frames: list
    wave: np.ndarray
    steps: list | None = (
        None  # for each row of `text_logits`. A call of several steps has the last one's
    )


@cache
@torch.no_grad()
def moshi_run(tiny, codebooks):
    from moshi.models.tts import TTSModel

    model = TTSModel.from_checkpoint_info(
        kyutai.moshi_info(tiny.folder), dtype=torch.float32, temp=0, n_q=codebooks
    )
    lm, text_logits, passes = model.lm, [], []
    lm.text_linear.register_forward_hook(lambda _, __, logits: text_logits.append(logits[0, 0]))
    for head in lm.linears:
        head.register_forward_hook(lambda _, __, logits: passes.append(logits[:, 0]))
    if model.multi_speaker:
        turns, prefixes, start = TURNS, None, 0
        attributes = [model.make_condition_attributes(tiny.voices[::-1], 2.5)]
    else:
        turns, prefixes, model.cfg_coef = [" ".join(TURNS)], [model.get_prefix(tiny.voices[1])], 2.5
        attributes, start = [], prefixes[0].shape[1]
    result = model.generate(
        [model.prepare_script(turns, padding_between=1)], attributes, prefixes=prefixes
    )
    frames = [frame[:, 1:] for frame in result.frames[model.delay_steps :]]
    with model.mimi.streaming(1):
        wave = [model.mimi.decode(frame)[0, 0] for frame in frames]
    audio_logits = torch.stack([rows[-1] + 2.5 * (rows[0] - rows[-1]) for rows in passes])
    return Run(
        torch.stack(text_logits[start:]).numpy(),
        audio_logits.unflatten(0, (-1, codebooks))[start:].numpy(),
        [
            step - start for word, step in result.all_transcripts[0] if word != "30."
        ],  # to us, "9:30." is one word
        [frame.flatten().tolist() for frame in frames[start:]],
        torch.cat(wave[start:]).numpy(),
    )


@pytest.fixture
def our_run(monkeypatch):
    for module in (onnx_runtime, torch_runtime):
        monkeypatch.setattr(module, "UNREAD", None)

    def run(bundle, runtime="onnx", turns=TURNS, **options):
        ours, speakers = Recording(bundle, runtime), bundle.config["cross_attention"]
        rig = ours.rig
        options = {
            "voice": "bo",
            "second_voice": "ada" if speakers else None,
            "guidance": 2.5,
        } | options
        caller = rig.open(temperature=0, normalize=False, **options).write(
            ("<turn/>" if speakers else " ").join(turns), end=True
        )
        starts, steps = {}, []
        while rig.turn():
            if caller.ending is None and caller.stream.segments:
                starts |= dict(caller.stream.take.starts)
                if len(steps) < len(ours.calls["temporal"]):
                    steps.append(caller.stream.take.feed.fed - 1)
        assert caller.ending == "complete"
        audio_logits = [outputs["logits"][0] for _, outputs in ours.calls["depth"]]
        return Run(
            ours.outputs("temporal", "logits"),
            audio_logits,
            list(starts),
            caller.frames,
            ours.wave,
            steps,
        )

    return run


def assert_equal_runs(ours, theirs):
    assert (ours.word_steps, ours.frames) == (theirs.word_steps, theirs.frames)
    # With the same ids on every step, each side's logits are those of teacher forcing by the other.
    np.testing.assert_allclose(ours.text_logits, theirs.text_logits[ours.steps], atol=2e-4)
    # Depth runs from the end of the delay. On its first two steps, all codebooks but one are still delayed.
    assert ours.steps[-len(ours.audio_logits) :] == list(range(16, len(theirs.text_logits)))
    assert [len(found) for found in ours.audio_logits[:3]] == [1, 1, len(ours.frames[0])]
    for found, expected in zip(ours.audio_logits, theirs.audio_logits, strict=True):
        np.testing.assert_allclose(found, expected[: len(found)], atol=2e-4)
    assert decibels(theirs.wave, ours.wave) > 80


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_logits_words_and_waveform_equal_moshis(tiny, our_run, runtime):
    config = tiny.bundle.config
    theirs = moshi_run(tiny, config["n_q"])
    assert_equal_runs(our_run(tiny.bundle, runtime), theirs)

    assert (
        len(theirs.frames) > 2 * config["context"] > config["mimi"]["transformer"]["context"]
    )  # the rings wrapped
    assert (
        0.02 < np.abs(theirs.wave).max() < 1 and len(np.unique(theirs.frames)) > config["card"] / 2
    )
    assert (
        0.1 < np.mean(theirs.text_logits.argmax(1) == 0) < 0.9
    )  # words were chosen, not only forced


def test_fewer_codebooks_equal_moshis(few_codebooks, our_run):
    ours = our_run(few_codebooks.bundle)
    assert_equal_runs(ours, moshi_run(few_codebooks, 3))
    assert len(ours.frames[0]) == 3


def test_the_voices_the_text_and_the_guidance_all_matter(tiny, our_run):
    changes = [{"voice": "ada"}, {"guidance": 1.5}, {"turns": [TURNS[0].replace("It", "So")]}]
    changes += [{"second_voice": "bo"}] * tiny.bundle.config["cross_attention"]
    plain = our_run(tiny.bundle, turns=TURNS[:1]).audio_logits[0][0]
    for change in changes:
        other = our_run(tiny.bundle, **{"turns": TURNS[:1]} | change).audio_logits[0][0]
        assert np.abs(plain - other).max() > 0.01, change


def test_each_code_is_heard(tiny):
    codec, count = onnx_runtime.OnnxStage(tiny.bundle, "codec", 1), tiny.bundle.config["codebooks"]
    start = {"rows": np.array([0]), "fresh": np.array([1])}
    plain, *others = (
        codec("step", start | {"codes": np.eye(1, count, k, int)[None]})["audio"]
        for k in range(-1, count)
    )
    assert max(decibels(plain, other) for other in others) < 40


@torch.no_grad()
def test_the_streaming_encoder_equals_moshi_on_a_whole_clip_past_its_window(tiny_small):
    import sphn

    mimi, clip = kyutai.moshi_info(tiny_small.folder).get_mimi(), tiny_small.voices[1]
    theirs = mimi.encode(torch.from_numpy(sphn.read(clip)[0])[None])[0, :, :-2].T.numpy()
    assert Voices(tiny_small.bundle).tensors(1)["codes"].tolist() == theirs.tolist()
    assert 2 * len(theirs) > 3 * 12 and len(np.unique(theirs, axis=0)) > len(theirs) / 2


@torch.no_grad()
def test_the_built_in_voice_loads_in_moshi(moshi):
    from moshi.models.loaders import get_moshi_lm

    config = json.loads((BUILTIN / "config.json").read_bytes())
    ours = Dsm.load(BUILTIN)
    unused = ("model_type", "tts_config", "lm_gen_config", "tokenizer_name", "moshi_name")
    theirs = get_moshi_lm(
        BUILTIN / config["moshi_name"],
        {k: config[k] for k in config if k not in unused},
        dtype=torch.float32,
    )
    torch.manual_seed(0)
    state, zeros = ours.state(1), torch.zeros(1, 9)
    with theirs.streaming(1):
        for _ in range(config["context"] + 5):
            ids = torch.randint(config["text_card"], (1, 10))
            hidden, logits = theirs.forward_text(ids[..., None])
            step = {"last_text": ids[:, :1], "last_codes": ids[:, 1:], "text_choices": ids[:, :2]}
            found = ours.temporal(
                state | step | {"text_temperature": zeros[:, :1], "text_uniform": zeros[:, :1]}
            )
            state["position"] = found["position"]
            np.testing.assert_allclose(found["logits"], logits[:, 0, 0], atol=1e-3)
    frame = ours.depth(found | {"temperature": zeros[:, :1], "uniform": zeros + 0.5})
    with theirs.depformer.streaming(1):
        for k, last in enumerate(torch.cat([found["text"], frame["codes"][:, :-1]], 1).unbind(1)):
            logits = theirs.forward_depformer(k, last[:, None, None], hidden)
            np.testing.assert_allclose(frame["logits"][:, k], logits[:, 0, 0], atol=1e-3)


@pytest.mark.skipif(
    not SHARED.is_dir(), reason="the published configs and tensor lists are not beside the checkout"
)
@pytest.mark.parametrize("name", [kyutai.LARGE, kyutai.SMALL])
def test_the_loaders_take_exactly_the_published_tensors(name):
    config = json.loads((SHARED / f"kyutai-{name}" / "config.json").read_bytes())
    assert kyutai_config(name == kyutai.LARGE) == config
    for stage, file in {"temporal": f"kyutai-{name}", "codec": "kyutai-mimi"}.items():
        listed = json.loads((SHARED / "tensors" / f"{file}.json").read_bytes())["tensors"]
        weights = {name: Stored(tensor["shape"], None) for name, tensor in listed.items()}
        module = checked_network(config | {"mimi": {}}, stage, weights)
        assert {n: list(t.shape) for n, t in module.state_dict().items()} == {
            n: t["shape"] for n, t in listed.items()
        }
