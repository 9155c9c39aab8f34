"""The configs of the stand-ins: at the published sizes, and tiny for a rehearsal."""

from tritone_build.checkpoints import pocket, pocket_published, qwen
from tritone_build.checkpoints.kyutai import kyutai_keys

from .published import Config, kyutai_config, merged, qwen_configs

# Random weights would never end a sentence, so its length is forced. This is 4.5 s.
SPEECH_FRAMES = 56

# On our sentences, these give about as many tokens a word as the published tokenizers do. A
# byte-level tokenizer spends 256 of its tokens on single bytes.
SENTENCEPIECE_TOKENS = 600
BYTE_LEVEL_TOKENS = 1200

_QWEN_SIZES = {"0.6b": "0b6", "1.7b": "1b7"}
_QWEN_SPECIAL_TOKENS = "im_start", "im_end", "tts_pad", "tts_bos", "tts_eos"

_TINY_QWEN_BLOCK = {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 72,
}
_TINY_QWEN = {
    "talker_config": {
        **_TINY_QWEN_BLOCK,
        "hidden_size": 48,
        "num_hidden_layers": 2,
        "num_code_groups": 4,
        "text_hidden_size": 36,
        "text_vocab_size": 2000,
        "code_predictor_config": {**_TINY_QWEN_BLOCK, "hidden_size": 40, "num_hidden_layers": 1},
    },
    "codec": {
        "decoder_config": {
            **_TINY_QWEN_BLOCK,
            "num_key_value_heads": 4,
            "num_hidden_layers": 1,
            "num_quantizers": 4,
            "latent_dim": 20,
            "codebook_dim": 12,
            "decoder_dim": 32,
            "hidden_size": 24,
            "sliding_window": 7,
        }
    },
}
_TINY_KYUTAI = {
    "card": 40,
    "codebooks": 4,
    "text_card": SENTENCEPIECE_TOKENS,
    "dim": 48,
    "num_heads": 3,
    "num_layers": 2,
    "context": 60,
    "depformer_dim": 32,
    "depformer_num_heads": 4,
    "depformer_num_layers": 1,
    "depformer_dim_feedforward": 96,
    "mimi": {
        "seanet": {"dimension": 64, "n_filters": 4, "ratios": [8, 6, 5, 4]},
        "transformer": {
            "num_heads": 2,
            "num_layers": 1,
            "dim_feedforward": 56,
            "context": 12,
            "max_period": 1e4,
        },
        "quantizer": {"dimension": 14, "n_q": 4, "bins": 40},
    },
}
_TINY_POCKET = {
    "flow_lm": {
        "flow": {"depth": 2, "dim": 40},
        "transformer": {"d_model": 48, "num_heads": 3, "num_layers": 2},
    },
    "mimi": {
        "seanet": {"n_filters": 4},
        "transformer": {"d_model": 64, "num_heads": 2, "context": 41, "dim_feedforward": 56},
    },
}
_TINY: dict[str, Config] = {"qwen": _TINY_QWEN, "kyutai": _TINY_KYUTAI, "pocket": _TINY_POCKET}


def stand_in_config(family: str, size: str, tiny: bool) -> Config:
    """`size` is as in the model's name, such as 1.7b. Pocket TTS has only one."""
    if family == "qwen":
        config = _qwen_config(size)
    elif family == "kyutai":
        config = _kyutai_config(size)
    else:
        config = _pocket_config()

    return merged(config, _TINY[family]) if tiny else config


def pocket_forced_length(frames: int) -> Config:
    """With these, Pocket TTS says at once that it has ended, and speaks on to this length."""
    return {"default_eos_threshold": -1e9, "model_recommended_frames_after_eos": frames - 6}


def _qwen_config(size: str) -> Config:
    published = qwen_configs(_QWEN_SIZES[size], "custom_voice")
    config = published["model"]
    for token_id, name in enumerate(_QWEN_SPECIAL_TOKENS, BYTE_LEVEL_TOKENS):
        config[f"{name}_token_id"] = token_id
    config.update(qwen.our_keys({"max_new_tokens": SPEECH_FRAMES + 1}, published["codec"]))

    # Real weights leave the first frame silent, and random ones do not. So it is muted.
    config["muted_frames"] = 1
    return config


def _kyutai_config(size: str) -> Config:
    config = kyutai_config(large=size == "1.6b")
    return config | kyutai_keys(config, None)


def _pocket_config() -> Config:
    config = pocket.checked_config(pocket_published.config("english"), "english")
    return config | pocket_forced_length(SPEECH_FRAMES)
