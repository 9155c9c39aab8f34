"""Checkpoints of Pocket TTS and Qwen3-TTS with random weights, written by their makers' packages.

They time as the published ones do, and sound like nothing. Call the writers in a `reference_packages.process`.
"""

import json
import string
from pathlib import Path
from typing import Any

from tritone_loadtest.prompts import SENTENCES

from . import reference_packages
from .published import merged

_CLIP_SAMPLES = 240_000
_TEXTS = [*SENTENCES, *["assistant\nuser"] * 99]
_SPECIAL = {"im_start": "<|im_start|>", "im_end": "<|im_end|>", "tts_pad": "<tts_pad>"}
_SPECIAL |= {"tts_bos": "<tts_text_bos>", "tts_eos": "<tts_text_eod>"}


def write_qwen(folder: Path, configs: dict[str, Any], ending: float) -> None:
    """`ending` scales the score of the code that ends the speech: at 0 it never comes."""
    reference_packages.import_qwen()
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
        folder / "config.json": configs["model"]
        | {f"{name}_token_id": i for name, i in ids.items()},
        folder / "generation_config.json": configs["generation"],
        folder / "tokenizer_config.json": names | {"added_tokens_decoder": added},
        codec / "config.json": configs["codec"],
        codec / "preprocessor_config.json": {"feature_extractor_type": "EncodecFeatureExtractor"},
    }
    for path, content in files.items():
        path.write_text(json.dumps(content), "utf-8")
    talker = _shapes(Qwen3TTSForConditionalGeneration, Qwen3TTSConfig.from_pretrained(folder))
    _save(talker, folder, "bfloat16", {"talker.codec_head.weight": (2150, ending)})
    _save(
        _shapes(Qwen3TTSTokenizerV2Model, Qwen3TTSTokenizerV2Config.from_pretrained(codec)),
        codec,
        "float32",
    )


def write_pocket(folder: Path, name: str, changes: dict[str, Any]) -> None:
    """The package's config `name`, with these changes. Its presets are alba and jean."""
    import torch
    import yaml
    from pocket_tts import export_model_state
    from tokenizers import SentencePieceBPETokenizer, pre_tokenizers

    (folder / "embeddings").mkdir(parents=True)
    config = merged(reference_packages.pocket_config(name), changes)
    (folder / "config.yaml").write_text(yaml.safe_dump(config), "utf-8")
    pieces, tokenizer = config["flow_lm"]["lookup_table"]["n_bins"], SentencePieceBPETokenizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.train_from_iterator(
        _TEXTS, pieces, 1, initial_alphabet=list(string.printable), show_progress=False
    )
    tokenizer.add_tokens([f"<unused{i}>" for i in range(pieces - tokenizer.get_vocab_size())])
    tokenizer.save(str(folder / "tokenizer.json"))
    files = folder / "config.yaml", folder / "tokenizer.json"
    _save(reference_packages.load_pocket(*files, None).state_dict(), folder, "bfloat16")
    model = reference_packages.load_pocket(*files, folder / "model.safetensors")
    for voice in ("alba", "jean"):
        state = model.get_state_for_audio_prompt(0.1 * torch.randn(1, _CLIP_SAMPLES))
        export_model_state(state, folder / "embeddings" / f"{voice}.safetensors")


def _shapes(model: Any, config: Any) -> dict[str, Any]:
    import torch

    with torch.device("meta"):
        return model(config).state_dict()


def _save(
    like: dict[str, Any], folder: Path, dtype: str, rows: dict[str, tuple[int, float]] | None = None
) -> None:
    """`rows` scales one row of some tensors."""
    import torch
    from safetensors.torch import save_file

    from .random_weights import scaled

    torch.manual_seed(0)
    tensors = {
        name: scaled(name, torch.randn(t.shape)).to(getattr(torch, dtype))
        for name, t in like.items()
    }
    for name, (row, scale) in (rows or {}).items():
        tensors[name][row] *= scale
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
