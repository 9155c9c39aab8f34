"""The settings of the published checkpoints, for models of the same shapes with random weights."""

from typing import Any

Config = dict[str, Any]

_QWEN_SPEAKER_IDS = {
    "serena": 3066,
    "vivian": 3065,
    "uncle_fu": 3010,
    "ryan": 3061,
    "aiden": 2861,
    "ono_anna": 2873,
    "sohee": 2864,
    "eric": 2875,
    "dylan": 2878,
}
_QWEN_SPEAKER_DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}
_QWEN_LANGUAGE_IDS = {
    "chinese": 2055,
    "english": 2050,
    "german": 2053,
    "italian": 2070,
    "portuguese": 2071,
    "spanish": 2054,
    "japanese": 2058,
    "korean": 2064,
    "french": 2061,
    "russian": 2069,
}
_QWEN_DIALECT_IDS = {"beijing_dialect": 2074, "sichuan_dialect": 2062}

# The talker and its code predictor have these in common.
_QWEN_TRANSFORMER = {
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "num_code_groups": 16,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1_000_000,
}


def merged(base: Config, changes: Config) -> Config:
    """`base` with these changes. Where `base` has a dict, the change is merged into that dict."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(base.get(key), dict):
            result[key] = merged(base[key], value)
        else:
            result[key] = value
    return result


def qwen_configs(size: str, kind: str) -> Config:
    """The published settings of Qwen3-TTS that differ from its reference package's defaults.

    `size` is 0b6 or 1b7, and `kind` is a `tts_model_type`, such as custom_voice.
    """
    width = 1024 if size == "0b6" else 2048
    model = {
        "model_type": "qwen3_tts",
        "tokenizer_type": "qwen3_tts_tokenizer_12hz",
        "talker_config": _qwen_talker(width, has_speakers=kind == "custom_voice"),
        "tts_model_size": size,
        "tts_model_type": kind,
        "speaker_encoder_config": {"enc_dim": width},
    }
    return {"model": model, "codec": _qwen_codec(), "generation": {"max_new_tokens": 8192}}


def _qwen_talker(width: int, has_speakers: bool) -> Config:
    speaker_ids = {}
    language_ids = dict(_QWEN_LANGUAGE_IDS)
    if has_speakers:
        speaker_ids.update(_QWEN_SPEAKER_IDS)
        language_ids.update(_QWEN_DIALECT_IDS)

    return {
        **_QWEN_TRANSFORMER,
        "hidden_size": width,
        "intermediate_size": 3 * width,
        "num_hidden_layers": 28,
        "vocab_size": 3072,
        "text_hidden_size": 2048,
        "text_vocab_size": 151_936,
        "code_predictor_config": {
            **_QWEN_TRANSFORMER,
            "hidden_size": 1024,
            "intermediate_size": 3072,
            "num_hidden_layers": 5,
            "vocab_size": 2048,
        },
        "codec_pad_id": 2148,
        "codec_bos_id": 2149,
        "codec_eos_token_id": 2150,
        "codec_think_id": 2154,
        "codec_nothink_id": 2155,
        "codec_think_bos_id": 2156,
        "codec_think_eos_id": 2157,
        "rope_scaling": {
            "interleaved": True,
            "mrope_section": [24, 20, 20],
            "rope_type": "default",
        },
        "spk_id": speaker_ids,
        "spk_is_dialect": {name: _QWEN_SPEAKER_DIALECTS.get(name, False) for name in speaker_ids},
        "codec_language_id": language_ids,
    }


def _qwen_codec() -> Config:
    return {
        "model_type": "qwen3_tts_tokenizer_12hz",
        "decoder_config": {
            "latent_dim": 1024,
            "codebook_dim": 512,
            "codebook_size": 2048,
            "decoder_dim": 1536,
            "num_quantizers": 16,
            "hidden_size": 512,
            "intermediate_size": 1024,
            "num_hidden_layers": 8,
            "sliding_window": 72,
            "num_attention_heads": 16,
            "num_key_value_heads": 16,
            "head_dim": 64,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10_000,
            "upsample_rates": [8, 5, 4, 3],
            "upsampling_ratios": [2, 2],
        },
        "encoder_config": {
            "hidden_size": 512,
            "num_filters": 64,
            "upsampling_ratios": [8, 6, 5, 4],
            "intermediate_size": 2048,
            "num_attention_heads": 8,
            "num_key_value_heads": 8,
            "head_dim": 64,
            "num_hidden_layers": 8,
            "rope_theta": 10_000,
            "codebook_dim": 256,
            "num_quantizers": 32,
            "codebook_size": 2048,
            "vector_quantization_hidden_dimension": 256,
            "upsample_groups": 512,
        },
    }


def kyutai_config(large: bool) -> Config:
    """The published settings of Kyutai's 1.6B model, or else of its 0.75B."""
    if large:
        return {**_kyutai_common("1e68beda", epoch=240, codebooks=32), **_kyutai_large()}
    return {**_kyutai_common("d6ef30c7", epoch=1000, codebooks=16), **_kyutai_small()}


def _kyutai_common(signature: str, epoch: int, codebooks: int) -> Config:
    # Each of the first eight codebooks has weights of its own. Each later eight share theirs.
    weights_schedule = [k if k < 8 else 7 + k // 8 for k in range(codebooks)]
    return {
        "model_type": "tts",
        "model_id": {"sig": signature, "epoch": epoch},
        "moshi_name": f"dsm_tts_{signature}@{epoch}.safetensors",
        "tokenizer_name": "tokenizer_spm_8k_en_fr_audio.model",
        "mimi_name": "tokenizer-e351c8d8-checkpoint125.safetensors",
        "card": 2048,
        "n_q": codebooks,
        "dep_q": codebooks,
        "delays": [0, 0] + [2] * (codebooks - 1),
        "text_card": 8000,
        "existing_text_padding_id": 3,
        "num_heads": 16,
        "hidden_scale": 4.125,
        "context": 500,
        "max_period": 10_000,
        "causal": True,
        "positional_embedding": "rope",
        "layer_scale": None,
        "gating": "silu",
        "norm": "rms_norm_f32",
        "demux_second_stream": True,
        "depformer_dim": 1024,
        "depformer_num_heads": 16,
        "depformer_num_layers": 4,
        "depformer_dim_feedforward": 3072,
        "depformer_low_rank_embeddings": 128,
        "depformer_multi_linear": True,
        "depformer_pos_emb": "none",
        "depformer_weights_per_step": True,
        "depformer_weights_per_step_schedule": weights_schedule,
        "tts_config": {"audio_delay": 1.28, "second_stream_ahead": 2},
        "lm_gen_config": {"temp": 0.6, "text_temp": 0.6},
    }


def _kyutai_large() -> Config:
    guidance_strengths = ["1.0", "1.5", "2.0", "2.5", "3.0", "3.5", "4.0"]
    return {
        "dim": 2048,
        "num_layers": 16,
        "text_card_out": None,
        "cross_attention": True,
        "conditioners": {
            "speaker_wavs": {"type": "tensor", "tensor": {"dim": 512}},
            "cfg": _lookup_conditioner(16, guidance_strengths),
            "control": _lookup_conditioner(2048, ["ok"]),
        },
        "fuser": {
            "cross_attention_pos_emb": True,
            "cross_attention_pos_emb_scale": 1,
            "prepend": [],
            "sum": ["control", "cfg"],
            "cross": ["speaker_wavs"],
        },
    }


def _kyutai_small() -> Config:
    return {
        "dim": 1024,
        "num_layers": 24,
        "text_card_out": 5,
        "cross_attention": False,
        "conditioners": {},
        "fuser": {
            "cross_attention_pos_emb": False,
            "cross_attention_pos_emb_scale": 1,
            "prepend": [],
            "sum": [],
            "cross": [],
        },
    }


def _lookup_conditioner(dim: int, values: list[str]) -> Config:
    table = {"n_bins": len(values), "dim": dim, "tokenizer": "noop", "possible_values": values}
    return {"type": "lut", "lut": table}
