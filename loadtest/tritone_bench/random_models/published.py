"""The settings of the published checkpoints, for models of the same shapes with random weights."""

from typing import Any

_SPEAKERS = {"serena": 3066, "vivian": 3065, "uncle_fu": 3010, "ryan": 3061, "aiden": 2861}
_SPEAKERS |= {"ono_anna": 2873, "sohee": 2864, "eric": 2875, "dylan": 2878}
_DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}
_LANGUAGES = {
    "chinese": 2055,
    "english": 2050,
    "german": 2053,
    "italian": 2070,
    "portuguese": 2071,
    "spanish": 2054,
}
_LANGUAGES |= {"japanese": 2058, "korean": 2064, "french": 2061, "russian": 2069}
_LANGUAGES |= {"beijing_dialect": 2074, "sichuan_dialect": 2062}


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        k: merged(base[k], v) if isinstance(base.get(k), dict) else v for k, v in changes.items()
    }


def qwen_configs(size: str, kind: str) -> dict[str, Any]:
    """The published settings that differ from the package's defaults. `size` is 0b6 or 1b7."""
    width, speakers = 1024 if size == "0b6" else 2048, _SPEAKERS if kind == "custom_voice" else {}
    block = {
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "num_code_groups": 16,
    }
    shared: dict[str, Any] = block | {"rms_norm_eps": 1e-6, "rope_theta": 1_000_000}
    ids = {"pad": 2148, "bos": 2149, "eos_token": 2150, "think": 2154, "nothink": 2155}
    ids |= {"think_bos": 2156, "think_eos": 2157}
    predictor = {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 5,
        "vocab_size": 2048,
    }
    talker = {
        **shared,
        **{
            "hidden_size": width,
            "intermediate_size": 3 * width,
            "num_hidden_layers": 28,
            "vocab_size": 3072,
        },
        **{
            "text_hidden_size": 2048,
            "text_vocab_size": 151_936,
            "code_predictor_config": shared | predictor,
        },
        **{f"codec_{name}_id": value for name, value in ids.items()},
        "rope_scaling": {
            "interleaved": True,
            "mrope_section": [24, 20, 20],
            "rope_type": "default",
        },
        **{
            "spk_id": speakers,
            "spk_is_dialect": {name: _DIALECTS.get(name, False) for name in speakers},
        },
        "codec_language_id": {
            name: i for name, i in _LANGUAGES.items() if speakers or "dialect" not in name
        },
    }
    decoder = {
        **{
            "latent_dim": 1024,
            "codebook_dim": 512,
            "codebook_size": 2048,
            "decoder_dim": 1536,
            "num_quantizers": 16,
        },
        **{
            "hidden_size": 512,
            "intermediate_size": 1024,
            "num_hidden_layers": 8,
            "sliding_window": 72,
        },
        **{
            "num_attention_heads": 16,
            "num_key_value_heads": 16,
            "head_dim": 64,
            "rms_norm_eps": 1e-5,
        },
        **{"rope_theta": 10_000, "upsample_rates": [8, 5, 4, 3], "upsampling_ratios": [2, 2]},
    }
    encoder = {
        **{
            "hidden_size": 512,
            "num_filters": 64,
            "upsampling_ratios": [8, 6, 5, 4],
            "intermediate_size": 2048,
        },
        **{
            "num_attention_heads": 8,
            "num_key_value_heads": 8,
            "head_dim": 64,
            "num_hidden_layers": 8,
        },
        **{"rope_theta": 10_000, "codebook_dim": 256, "num_quantizers": 32, "codebook_size": 2048},
        **{"vector_quantization_hidden_dimension": 256, "upsample_groups": 512},
    }
    model = {
        "model_type": "qwen3_tts",
        "tokenizer_type": "qwen3_tts_tokenizer_12hz",
        "talker_config": talker,
    }
    model |= {
        "tts_model_size": size,
        "tts_model_type": kind,
        "speaker_encoder_config": {"enc_dim": width},
    }
    codec = {
        "model_type": "qwen3_tts_tokenizer_12hz",
        "decoder_config": decoder,
        "encoder_config": encoder,
    }
    return {"model": model, "codec": codec, "generation": {"max_new_tokens": 8192}}


def kyutai_config(large: bool) -> dict[str, Any]:
    """That of the 1.6B, or of the 0.75B."""
    n_q, (sig, epoch) = (32, ("1e68beda", 240)) if large else (16, ("d6ef30c7", 1000))

    def table(dim: int, values: list[str]) -> dict[str, Any]:
        return {
            "type": "lut",
            "lut": {
                "n_bins": len(values),
                "dim": dim,
                "tokenizer": "noop",
                "possible_values": values,
            },
        }

    conditioners = {"speaker_wavs": {"type": "tensor", "tensor": {"dim": 512}}}
    conditioners |= {
        "cfg": table(16, [str(i / 2) for i in range(2, 9)]),
        "control": table(2048, ["ok"]),
    }
    fuser: dict[str, Any] = {
        "cross_attention_pos_emb": large,
        "cross_attention_pos_emb_scale": 1,
        "prepend": [],
    }
    fuser |= {"sum": ["control", "cfg"] * large, "cross": ["speaker_wavs"] * large}
    depth: dict[str, Any] = {
        "dim": 1024,
        "num_heads": 16,
        "num_layers": 4,
        "dim_feedforward": 3072,
        "low_rank_embeddings": 128,
    }
    depth |= {"multi_linear": True, "pos_emb": "none", "weights_per_step": True}
    depth["weights_per_step_schedule"] = [k if k < 8 else 7 + k // 8 for k in range(n_q)]
    return {
        **{"model_type": "tts", "model_id": {"sig": sig, "epoch": epoch}},
        **{
            "moshi_name": f"dsm_tts_{sig}@{epoch}.safetensors",
            "tokenizer_name": "tokenizer_spm_8k_en_fr_audio.model",
        },
        "mimi_name": "tokenizer-e351c8d8-checkpoint125.safetensors",
        **{"card": 2048, "n_q": n_q, "dep_q": n_q, "delays": [0, 0] + [2] * (n_q - 1)},
        **{"text_card": 8000, "text_card_out": None if large else 5, "existing_text_padding_id": 3},
        **{
            "dim": 2048 if large else 1024,
            "num_layers": 16 if large else 24,
            "num_heads": 16,
            "hidden_scale": 4.125,
        },
        **{"context": 500, "max_period": 10_000, "causal": True, "positional_embedding": "rope"},
        **{
            "layer_scale": None,
            "gating": "silu",
            "norm": "rms_norm_f32",
            "demux_second_stream": True,
        },
        **{f"depformer_{key}": value for key, value in depth.items()},
        **{"cross_attention": large, "conditioners": conditioners if large else {}, "fuser": fuser},
        "tts_config": {"audio_delay": 1.28, "second_stream_ahead": 2},
        "lm_gen_config": {"temp": 0.6, "text_temp": 0.6},
    }
