"""What the makers' own packages do with tiny random checkpoints. All of this runs in a `reference_packages.process`."""

from functools import cache
from unittest import mock

import numpy as np
import torch

from tritone_bench import published, random_checkpoints, reference_packages

# Strides, codebook counts and ids are the published ones. No two sizes are alike, and every window is short.
TINY_POCKET = {
    "default_eos_threshold": 0.0,
    "flow_lm": {
        "flow": {"depth": 2, "dim": 40},
        "transformer": {"d_model": 48, "num_heads": 3, "num_layers": 2},
        "lookup_table": {"dim": 48, "n_bins": 600},
    },
    "mimi": {
        **{
            "inner_dim": 12,
            "outer_dim": 64,
            "quantizer": {"dimension": 12, "output_dimension": 64},
        },
        "seanet": {"dimension": 64, "n_filters": 4},
        "transformer": {
            **{"d_model": 64, "input_dimension": 64, "output_dimensions": [64]},
            **{"num_heads": 2, "context": 41, "dim_feedforward": 56},
        },
    },
}


def write_tiny_qwen(folder, kind):
    """CustomVoice's talker is as wide as its predictor, as the 0.6B's are."""
    width, heads = (
        40 if kind == "custom_voice" else 48,
        {"num_attention_heads": 4, "num_key_value_heads": 2},
    )
    block = heads | {"head_dim": 16, "intermediate_size": 72}
    talker = block | {
        "hidden_size": width,
        "num_hidden_layers": 2,
        "text_hidden_size": 36,
        "text_vocab_size": 2000,
    }
    talker["code_predictor_config"] = block | {"hidden_size": 40, "num_hidden_layers": 1}
    talker["rope_scaling"] = {"mrope_section": [4, 2, 2]}
    speaker = {"enc_dim": width, "enc_channels": [12, 12, 12, 12, 36], "enc_res2net_scale": 3}
    codec = {
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "num_hidden_layers": 2,
    }
    decoder = codec | {
        "latent_dim": 20,
        "codebook_dim": 12,
        "decoder_dim": 32,
        "hidden_size": 24,
        "sliding_window": 7,
    }
    encoder = codec | {
        "hidden_size": 32,
        "num_filters": 2,
        "upsample_groups": 32,
        "codebook_dim": 10,
    }
    encoder |= {"vector_quantization_hidden_dimension": 10, "intermediate_size": 44}
    changes = {"model": {"talker_config": talker, "speaker_encoder_config": speaker}}
    changes["codec"] = {
        "decoder_config": decoder | {"intermediate_size": 28},
        "encoder_config": encoder,
    }
    configs = published.merged(published.qwen_configs("1b7", kind), changes)
    random_checkpoints.write_qwen(folder, configs, ending=5)


@cache
def _pocket(folder):
    return reference_packages.load_pocket(
        folder / "config.yaml", folder / "tokenizer.json", folder / "model.safetensors"
    )


def pocket(folder, text, voice, noises):
    """`voice` is a preset's file or samples. `noises` has each passage's noise for each frame."""
    model, latents, takes = _pocket(folder), [], iter(noises)
    state = model.get_state_for_audio_prompt(
        torch.tensor(voice)[None] if isinstance(voice, np.ndarray) else voice
    )
    step, now = model._run_flow_lm_and_increment_step, {}

    def stepping(**inputs):
        if "text_tokens" in inputs:  # a prompt draws noise too, and its result is dropped
            now["noise"] = iter([0, *next(takes)])
        else:
            latents.append(inputs["backbone_input_latents"][0, 0].numpy())
        return step(**inputs)

    def draw(noise, **_):
        noise[:] = torch.as_tensor(next(now["noise"], 0))

    with (
        mock.patch.object(torch.nn.init, "normal_", draw),
        mock.patch.object(model, step.__name__, stepping),
    ):
        wave = model.generate_audio(state, text)
    return [latent for latent in latents if not np.isnan(latent[0])], wave.numpy()


def pocket_texts(config, texts):
    from pocket_tts.models.text_chunking import prepare_text_prompt

    c = reference_packages.pocket_config(config)
    options = {"replace_characters": c["replace_characters"]}
    return [
        prepare_text_prompt(text, False, c.get("remove_semicolons", False), **options)[0]
        for text in texts
    ]


@cache
def _qwen(folder):
    return reference_packages.import_qwen().Qwen3TTSModel.from_pretrained(str(folder))


@torch.no_grad()
def qwen(folder, method, **arguments):
    """Greedy. Returns each frame's codes, each frame's logits, and the waveform."""
    wrapper, logits, found = _qwen(folder), [], {}
    talker, codec = wrapper.model.talker, wrapper.model.speech_tokenizer
    generate, decode = talker.generate, codec.decode

    def after_the_text(
        **settings,
    ):  # the one departure: we let no speech end before its text has been read
        queued = 0 if arguments["non_streaming_mode"] else settings["trailing_text_hidden"].shape[1]
        return generate(**settings | {"min_new_tokens": max(queued, 2)})

    def whole(
        items,
    ):  # not in overlapping pieces, which departs from exact decoding after 300 frames
        found["codes"] = items[0]["audio_codes"]
        return [codec.model.decoder(found["codes"].T[None])[0, 0].numpy()], decode(items)[1]

    heads = [talker.codec_head, *talker.code_predictor.lm_head]
    hooks = [
        head.register_forward_hook(lambda _, __, scores: logits.append(scores[0, -1]))
        for head in heads
    ]
    with (
        mock.patch.object(talker, "generate", after_the_text),
        mock.patch.object(codec, "decode", whole),
    ):
        (wave,), _ = getattr(wrapper, method)(
            do_sample=False, subtalker_dosample=False, **arguments
        )
    for hook in hooks:
        hook.remove()
    frames = len(logits) // len(heads)
    rows = torch.cat(logits[: frames * len(heads)]).view(frames, -1)
    return found["codes"][-frames:].tolist(), rows.numpy(), wave
