"""Checkpoints of Pocket TTS and Qwen3-TTS with random weights, laid out by the reference packages.

Call the writers in a `reference_packages.process`. They import those packages, which only such a
process can find.
"""

import json
import string
from pathlib import Path
from typing import Any

from tritone_bench.reference import reference_packages
from tritone_loadtest.prompts import SENTENCES

from .published import Config, merged

# What is said many times here becomes whole tokens, as it is in the published tokenizers.
_TOKENIZER_TEXTS = SENTENCES + ["assistant\nuser"] * 99
_QWEN_TOKENIZER_TEXTS = _TOKENIZER_TEXTS + ["，请"] * 99

_QWEN_SPECIAL_TOKENS = {
    "im_start": "<|im_start|>",
    "im_end": "<|im_end|>",
    "tts_pad": "<tts_pad>",
    "tts_bos": "<tts_text_bos>",
    "tts_eos": "<tts_text_eod>",
}
_QWEN_END_CODE = 2150
_POCKET_VOICES = "alba", "jean"
_POCKET_CLIP_SAMPLES = 240_000
_WEIGHTS_FILE = "model.safetensors"


def write_qwen(folder: Path, configs: Config, ending: float) -> None:
    """`configs` is as `published.qwen_configs` gives it.

    `ending` scales the score of the code that ends the speech. At 0, that code never comes.
    """
    reference_packages.import_qwen()
    from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model
    from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration

    codec_folder = folder / "speech_tokenizer"
    codec_folder.mkdir(parents=True)

    special_ids = _write_qwen_tokenizer(folder)
    _write_json(folder / "config.json", configs["model"] | special_ids)
    _write_json(folder / "generation_config.json", configs["generation"])
    _write_json(codec_folder / "config.json", configs["codec"])
    _write_json(
        codec_folder / "preprocessor_config.json",
        {"feature_extractor_type": "EncodecFeatureExtractor"},
    )

    talker_config = Qwen3TTSConfig.from_pretrained(folder)
    talker_shapes = _empty_tensors(Qwen3TTSForConditionalGeneration, talker_config)
    talker = _random_like(talker_shapes, "bfloat16")
    talker["talker.codec_head.weight"][_QWEN_END_CODE] *= ending
    _save_weights(talker, folder)
    del talker  # It takes gigabytes at full size.

    codec_config = Qwen3TTSTokenizerV2Config.from_pretrained(codec_folder)
    codec_shapes = _empty_tensors(Qwen3TTSTokenizerV2Model, codec_config)
    _save_weights(_random_like(codec_shapes, "float32"), codec_folder)


def _write_qwen_tokenizer(folder: Path) -> dict[str, int]:
    """Returns the ids of its special tokens, by their keys in the model's config."""
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(_QWEN_TOKENIZER_TEXTS, min_frequency=1, show_progress=False)
    tokenizer.save_model(str(folder))

    special_ids = {}
    added_tokens = {}
    first_id = tokenizer.get_vocab_size()
    for token_id, (name, text) in enumerate(_QWEN_SPECIAL_TOKENS.items(), first_id):
        special_ids[f"{name}_token_id"] = token_id
        added_tokens[token_id] = {"content": text, "special": True}

    config = {
        "tokenizer_class": "Qwen2Tokenizer",
        "eos_token": _QWEN_SPECIAL_TOKENS["im_end"],
        "pad_token": _QWEN_SPECIAL_TOKENS["tts_pad"],
        "unk_token": None,
        "added_tokens_decoder": added_tokens,
    }
    _write_json(folder / "tokenizer_config.json", config)
    return special_ids


def write_pocket(folder: Path, name: str, changes: Config) -> None:
    """Writes the package's model of this name, with these changes and two voices."""
    import torch
    import yaml
    from pocket_tts import export_model_state

    voices_folder = folder / "embeddings"
    voices_folder.mkdir(parents=True)

    config = merged(reference_packages.pocket_config(name), changes)
    config_file = folder / "config.yaml"
    config_file.write_text(yaml.safe_dump(config), "utf-8")

    tokenizer_file = folder / "tokenizer.json"
    _write_pocket_tokenizer(tokenizer_file, config["flow_lm"]["lookup_table"]["n_bins"])

    shapes = reference_packages.load_pocket(config_file, tokenizer_file, weights=None).state_dict()
    _save_weights(_random_like(shapes, "bfloat16"), folder)

    model = reference_packages.load_pocket(config_file, tokenizer_file, folder / _WEIGHTS_FILE)
    for voice in _POCKET_VOICES:
        noise = 0.1 * torch.randn(1, _POCKET_CLIP_SAMPLES)
        state = model.get_state_for_audio_prompt(noise)
        export_model_state(state, voices_folder / f"{voice}.safetensors")


def _write_pocket_tokenizer(path: Path, vocabulary_size: int) -> None:
    from tokenizers import SentencePieceBPETokenizer, pre_tokenizers

    tokenizer = SentencePieceBPETokenizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.train_from_iterator(
        _TOKENIZER_TEXTS,
        vocab_size=vocabulary_size,
        min_frequency=1,
        initial_alphabet=list(string.printable),
        show_progress=False,
    )

    # Our sentences are too few to fill the vocabulary.
    unused = vocabulary_size - tokenizer.get_vocab_size()
    tokenizer.add_tokens([f"<unused{number}>" for number in range(unused)])
    tokenizer.save(str(path))


def _empty_tensors(model_class: Any, config: Any) -> dict[str, Any]:
    """The model's tensors, with their shapes and no memory."""
    import torch

    with torch.device("meta"):
        return model_class(config).state_dict()


def _random_like(tensors: dict[str, Any], dtype: str) -> dict[str, Any]:
    import torch

    from .random_weights import scaled

    torch.manual_seed(0)
    weights = {}
    for name, tensor in tensors.items():
        weights[name] = scaled(name, torch.randn(tensor.shape)).to(getattr(torch, dtype))
    return weights


def _save_weights(weights: dict[str, Any], folder: Path) -> None:
    from safetensors.torch import save_file

    save_file(weights, folder / _WEIGHTS_FILE, {"format": "pt"})


def _write_json(path: Path, content: Config) -> None:
    path.write_text(json.dumps(content), "utf-8")
