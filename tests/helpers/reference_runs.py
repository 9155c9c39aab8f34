"""Tiny random checkpoints of Pocket TTS and Qwen3-TTS, and runs of their reference packages.

Every function here must run in a `reference_packages.process`.

Strides, codebook counts and ids are the published ones. No two sizes are alike, so that a size that
is used in the wrong place shows, and every window is short.
"""

from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from tritone_bench.random_models import published, random_checkpoints
from tritone_bench.reference import reference_packages

TINY_POCKET = {
    "default_eos_threshold": 0.0,
    "flow_lm": {
        "flow": {"depth": 2, "dim": 40},
        "transformer": {"d_model": 48, "num_heads": 3, "num_layers": 2},
        "lookup_table": {"dim": 48, "n_bins": 600},
    },
    "mimi": {
        "inner_dim": 12,
        "outer_dim": 64,
        "quantizer": {"dimension": 12, "output_dimension": 64},
        "seanet": {"dimension": 64, "n_filters": 4},
        "transformer": {
            "d_model": 64,
            "input_dimension": 64,
            "output_dimensions": [64],
            "num_heads": 2,
            "context": 41,
            "dim_feedforward": 56,
        },
    },
}

_TINY_QWEN_LAYER = {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 72,
}
_TINY_CODEC_TRANSFORMER = {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "num_hidden_layers": 2,
}
_TINY_QWEN_CODEC = {
    "decoder_config": {
        **_TINY_CODEC_TRANSFORMER,
        "latent_dim": 20,
        "codebook_dim": 12,
        "decoder_dim": 32,
        "hidden_size": 24,
        "sliding_window": 7,
        "intermediate_size": 28,
    },
    "encoder_config": {
        **_TINY_CODEC_TRANSFORMER,
        "hidden_size": 32,
        "num_filters": 2,
        "upsample_groups": 32,
        "codebook_dim": 10,
        "vector_quantization_hidden_dimension": 10,
        "intermediate_size": 44,
    },
}
_PREDICTOR_WIDTH = 40


class Run(NamedTuple):
    """What a model made for one text."""

    frames: list  # each frame's codes, or its latent
    wave: np.ndarray
    logits: np.ndarray | None = None  # a row for each frame


def write_tiny_qwen(folder, kind):
    """CustomVoice's talker is as wide as its predictor, as the talkers of the 0.6B models are."""
    width = _PREDICTOR_WIDTH if kind == "custom_voice" else 48
    predictor = {**_TINY_QWEN_LAYER, "hidden_size": _PREDICTOR_WIDTH, "num_hidden_layers": 1}
    talker = {
        **_TINY_QWEN_LAYER,
        "hidden_size": width,
        "num_hidden_layers": 2,
        "text_hidden_size": 36,
        "text_vocab_size": 2000,
        "code_predictor_config": predictor,
        "rope_scaling": {"mrope_section": [4, 2, 2]},
    }
    speaker = {"enc_dim": width, "enc_channels": [12, 12, 12, 12, 36], "enc_res2net_scale": 3}
    changes = {
        "model": {"talker_config": talker, "speaker_encoder_config": speaker},
        "codec": _TINY_QWEN_CODEC,
    }
    configs = published.merged(published.qwen_configs("1b7", kind), changes)
    random_checkpoints.write_qwen(folder, configs, ending=5)


def pocket(folder, text, voice, noises):
    """Speaks with the given noise, which `noises` holds for each frame of each passage.

    `voice` is a preset's file, or a clip's samples.
    """
    model = _load_pocket(folder)
    if isinstance(voice, np.ndarray):
        voice = torch.tensor(voice)[None]
    state = model.get_state_for_audio_prompt(voice)

    real_step = model._run_flow_lm_and_increment_step
    passages = iter(noises)
    draws = iter(())
    latents = []

    def watched_step(**inputs):
        nonlocal draws
        if "text_tokens" in inputs:  # A prompt draws noise too, and its result is dropped.
            draws = iter([0, *next(passages)])
        else:
            latents.append(inputs["backbone_input_latents"][0, 0].numpy())
        return real_step(**inputs)

    def draw(noise, **_):
        noise[:] = torch.as_tensor(next(draws, 0))

    with (
        mock.patch.object(torch.nn.init, "normal_", draw),
        mock.patch.object(model, real_step.__name__, watched_step),
    ):
        wave = model.generate_audio(state, text)

    # The package marks the start of a passage with a latent of NaN.
    frames = [latent for latent in latents if not np.isnan(latent[0])]
    return Run(frames, wave.numpy())


def pocket_texts(name, texts):
    """Each text as the package prepares it for the published model of this name."""
    from pocket_tts.models.text_chunking import prepare_text_prompt

    config = reference_packages.pocket_config(name)
    remove_semicolons = config.get("remove_semicolons", False)

    prepared = []
    for text in texts:
        prompt, _ = prepare_text_prompt(
            text, False, remove_semicolons, replace_characters=config["replace_characters"]
        )
        prepared.append(prompt)
    return prepared


@torch.no_grad()
def qwen(folder, method, **arguments):
    """Calls one of the package's `generate_*` methods, with greedy sampling."""
    wrapper = _load_qwen(folder)
    talker = wrapper.model.talker
    codec = wrapper.model.speech_tokenizer
    real_generate = talker.generate
    real_decode = codec.decode
    codes = []
    logits = []

    def generate_past_the_text(**settings):
        """This is our one departure: we let no speech end before its text has been read."""
        queued = 0
        if not arguments["non_streaming_mode"]:
            queued = settings["trailing_text_hidden"].shape[1]
        settings["min_new_tokens"] = max(queued, 2)
        return real_generate(**settings)

    def decode_whole(items):
        """The package decodes in overlapping pieces, which is not exact after 300 frames."""
        audio_codes = items[0]["audio_codes"]
        codes.extend(audio_codes.tolist())
        wave = codec.model.decoder(audio_codes.T[None])[0, 0].numpy()
        _, sample_rate = real_decode(items)
        return [wave], sample_rate

    def keep_logits(head, inputs, scores):
        logits.append(scores[0, -1])

    heads = [talker.codec_head, *talker.code_predictor.lm_head]
    hooks = [head.register_forward_hook(keep_logits) for head in heads]
    with (
        mock.patch.object(talker, "generate", generate_past_the_text),
        mock.patch.object(codec, "decode", decode_whole),
    ):
        generate = getattr(wrapper, method)
        (wave,), _ = generate(do_sample=False, subtalker_dosample=False, **arguments)
    for hook in hooks:
        hook.remove()

    # The last draw ended the speech, and made no frame. A clone's codes start with its clip's.
    frame_count = len(logits) // len(heads)
    frame_logits = torch.cat(logits[: frame_count * len(heads)]).view(frame_count, -1)
    return Run(codes[-frame_count:], wave, frame_logits.numpy())


@cache
def _load_pocket(folder):
    return reference_packages.load_pocket(
        folder / "config.yaml", folder / "tokenizer.json", folder / "model.safetensors"
    )


@cache
def _load_qwen(folder):
    return reference_packages.import_qwen().Qwen3TTSModel.from_pretrained(str(folder))
