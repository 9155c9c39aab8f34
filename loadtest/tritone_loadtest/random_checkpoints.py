"""Checkpoints of Pocket TTS and Qwen3-TTS with random weights, written by their makers' packages.

They time as the published ones do, and sound like nothing. Call the writers in a `makers.process`.
"""

import json
import re
import string
from pathlib import Path
from typing import Any

from . import makers
from .prompts import SENTENCES

_CLIP_SAMPLES = 240_000
_TEXTS = [*SENTENCES, *["assistant\nuser"] * 99]
_SPEAKERS = {"serena": 3066, "vivian": 3065, "uncle_fu": 3010, "ryan": 3061, "aiden": 2861}
_SPEAKERS |= {"ono_anna": 2873, "sohee": 2864, "eric": 2875, "dylan": 2878}
_DIALECTS = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"}
_LANGUAGES = {"chinese": 2055, "english": 2050, "german": 2053, "italian": 2070, "portuguese": 2071, "spanish": 2054}
_LANGUAGES |= {"japanese": 2058, "korean": 2064, "french": 2061, "russian": 2069}
_LANGUAGES |= {"beijing_dialect": 2074, "sichuan_dialect": 2062}
_SPECIAL = {"im_start": "<|im_start|>", "im_end": "<|im_end|>", "tts_pad": "<tts_pad>"}
_SPECIAL |= {"tts_bos": "<tts_text_bos>", "tts_eos": "<tts_text_eod>"}


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {k: merged(base[k], v) if isinstance(base.get(k), dict) else v for k, v in changes.items()}


def qwen_configs(size: str, kind: str) -> dict[str, Any]:
    """The published settings that differ from the package's defaults. `size` is 0b6 or 1b7."""
    width, speakers = 1024 if size == "0b6" else 2048, _SPEAKERS if kind == "custom_voice" else {}
    block = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128, "num_code_groups": 16}
    shared: dict[str, Any] = block | {"rms_norm_eps": 1e-6, "rope_theta": 1_000_000}
    ids = {"pad": 2148, "bos": 2149, "eos_token": 2150, "think": 2154, "nothink": 2155}
    ids |= {"think_bos": 2156, "think_eos": 2157}
    predictor = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 5, "vocab_size": 2048}
    talker = {
        **shared,
        **{"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 28, "vocab_size": 3072},
        **{"text_hidden_size": 2048, "text_vocab_size": 151_936, "code_predictor_config": shared | predictor},
        **{f"codec_{name}_id": value for name, value in ids.items()},
        "rope_scaling": {"interleaved": True, "mrope_section": [24, 20, 20], "rope_type": "default"},
        **{"spk_id": speakers, "spk_is_dialect": {name: _DIALECTS.get(name, False) for name in speakers}},
        "codec_language_id": {name: i for name, i in _LANGUAGES.items() if speakers or "dialect" not in name},
    }
    decoder = {
        **{"latent_dim": 1024, "codebook_dim": 512, "codebook_size": 2048, "decoder_dim": 1536, "num_quantizers": 16},
        **{"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 8, "sliding_window": 72},
        **{"num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 64, "rms_norm_eps": 1e-5},
        **{"rope_theta": 10_000, "upsample_rates": [8, 5, 4, 3], "upsampling_ratios": [2, 2]},
    }
    encoder = {
        **{"hidden_size": 512, "num_filters": 64, "upsampling_ratios": [8, 6, 5, 4], "intermediate_size": 2048},
        **{"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 64, "num_hidden_layers": 8},
        **{"rope_theta": 10_000, "codebook_dim": 256, "num_quantizers": 32, "codebook_size": 2048},
        **{"vector_quantization_hidden_dimension": 256, "upsample_groups": 512},
    }
    model = {"model_type": "qwen3_tts", "tokenizer_type": "qwen3_tts_tokenizer_12hz", "talker_config": talker}
    model |= {"tts_model_size": size, "tts_model_type": kind, "speaker_encoder_config": {"enc_dim": width}}
    codec = {"model_type": "qwen3_tts_tokenizer_12hz", "decoder_config": decoder, "encoder_config": encoder}
    return {"model": model, "codec": codec, "generation": {"max_new_tokens": 8192}}


def write_qwen(folder: Path, configs: dict[str, Any], ending: float) -> None:
    """`ending` scales the score of the code that ends the speech: at 0 it never comes."""
    makers.import_qwen()
    from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model
    from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
    from tokenizers import ByteLevelBPETokenizer

    (codec := folder / "speech_tokenizer").mkdir(parents=True)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([*_TEXTS, *["，请"] * 99], min_frequency=1, show_progress=False)
    tokenizer.save_model(str(folder))
    ids = {name: tokenizer.get_vocab_size() + i for i, name in enumerate(_SPECIAL)}
    added = {ids[name]: {"content": text, "special": True} for name, text in _SPECIAL.items()}
    names = {
        "tokenizer_class": "Qwen2Tokenizer",
        "eos_token": "<|im_end|>",
        "pad_token": "<tts_pad>",
        "unk_token": None,
    }
    files = {
        folder / "config.json": configs["model"] | {f"{name}_token_id": i for name, i in ids.items()},
        folder / "generation_config.json": configs["generation"],
        folder / "tokenizer_config.json": names | {"added_tokens_decoder": added},
        codec / "config.json": configs["codec"],
        codec / "preprocessor_config.json": {"feature_extractor_type": "EncodecFeatureExtractor"},
    }
    for path, content in files.items():
        path.write_text(json.dumps(content), "utf-8")
    talker = _shapes(Qwen3TTSForConditionalGeneration, Qwen3TTSConfig.from_pretrained(folder))
    _save(talker, folder, "bfloat16", {"talker.codec_head.weight": (2150, ending)})
    _save(_shapes(Qwen3TTSTokenizerV2Model, Qwen3TTSTokenizerV2Config.from_pretrained(codec)), codec, "float32")


def write_pocket(folder: Path, name: str, changes: dict[str, Any]) -> None:
    """The package's config `name`, with these changes. Its presets are alba and jean."""
    import torch
    import yaml
    from pocket_tts import export_model_state
    from tokenizers import SentencePieceBPETokenizer, pre_tokenizers

    (folder / "embeddings").mkdir(parents=True)
    config = merged(makers.pocket_config(name), changes)
    (folder / "config.yaml").write_text(yaml.safe_dump(config), "utf-8")
    pieces, tokenizer = config["flow_lm"]["lookup_table"]["n_bins"], SentencePieceBPETokenizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()])
    tokenizer.train_from_iterator(_TEXTS, pieces, 1, initial_alphabet=list(string.printable), show_progress=False)
    tokenizer.add_tokens([f"<unused{i}>" for i in range(pieces - tokenizer.get_vocab_size())])
    tokenizer.save(str(folder / "tokenizer.json"))
    files = folder / "config.yaml", folder / "tokenizer.json"
    _save(makers.load_pocket(*files, None).state_dict(), folder, "bfloat16")
    model = makers.load_pocket(*files, folder / "model.safetensors")
    for voice in ("alba", "jean"):
        state = model.get_state_for_audio_prompt(0.1 * torch.randn(1, _CLIP_SAMPLES))
        export_model_state(state, folder / "embeddings" / f"{voice}.safetensors")


def _shapes(model: Any, config: Any) -> dict[str, Any]:
    import torch

    with torch.device("meta"):
        return model(config).state_dict()


def _save(like: dict[str, Any], folder: Path, dtype: str, rows: dict[str, tuple[int, float]] | None = None) -> None:
    """`rows` scales one row of some tensors."""
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    tensors = {name: _random(name, torch.randn(t.shape)).to(getattr(torch, dtype)) for name, t in like.items()}
    for name, (row, scale) in (rows or {}).items():
        tensors[name][row] *= scale
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _random(name: str, normal: Any) -> Any:
    """No gain is 1, no bias or codebook 0, and the waveform is neither silent nor clipped.

    A latent has little weight in the next, or rounding errors would grow without end.
    """
    if re.search(r"cluster_usage|emb_std|freqs|(norm\w*|_ln)\.weight|mlp\.3\.alpha", name):
        return (0.2 * normal).exp()
    if name.endswith(("scale", "gamma")):
        return 0.3 * (0.2 * normal).exp()
    if re.search(r"embed(ding(\.\d+)?)?\.weight|_sum$|bos_", name):
        return 0.5 * normal
    if normal.ndim == 1:
        return 0.05 * normal
    transposed = re.search(r"convtr|decoder\.\d\.block\.1|upsample\.\d\.0", name)
    inputs = (2 if normal.shape[1] == 1 else 2 * len(normal)) if transposed else normal[0].numel()
    quiet = re.search(r"decoder\.(model\.11|decoder\.6)|conv2\.conv|input_linear", name)
    return normal * (0.05 if quiet else 1) / inputs**0.5
