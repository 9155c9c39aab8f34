"""The loader of Qwen3-TTS's 12Hz checkpoints."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.families.qwen.config import CONTEXT
from tritone_backend.stages import Arrays
from tritone_build.networks.packing import packed

from . import mimi
from .files import (
    CONFIG,
    Download,
    config_value,
    damaged,
    no_download,
    read_json,
    read_text,
    require_files,
)
from .kyutai_voices import Clips
from .protocol import UNNAMED_SPEAKER, Checkpoint, Config, Preset, Voice, VoiceSource
from .tensors import Weights, read_safetensors, stacked, under, without

_GENERATION_CONFIG = "generation_config.json"
_CODEC_CONFIG = "speech_tokenizer/config.json"
_VOCABULARY = "vocab.json"
_MERGES = "merges.txt"
_CODEC_WEIGHTS = "speech_tokenizer/model.safetensors"
_WEIGHTS = "model.safetensors"
_FILES = (_VOCABULARY, _MERGES, _CODEC_WEIGHTS, _WEIGHTS)

_KINDS = ("base", "custom_voice", "voice_design")

# This speaker is native in English. The config lists a speaker of Chinese first.
_DEFAULT_SPEAKER = "aiden"

_DEFAULT_SAMPLING = {
    "temperature": 0.9,
    "top_k": 50,
    "subtalker_temperature": 0.9,
    "subtalker_top_k": 50,
    "repetition_penalty": 1.05,
    "max_new_tokens": 2048,
}

# The tables in the talker's config that only its prompt is made from.
_PROMPT_TABLES = ("spk_id", "spk_is_dialect", "codec_language_id")

# Qwen's own pattern for cutting text. From a local folder, its package takes Mistral's by mistake.
_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class QwenCheckpoint(Checkpoint):
    """A Qwen3-TTS model: the talker, its codec, its tokenizer and its preset speakers."""

    folder: Path
    config: Config  # the published one, with `our_keys` added

    family = "qwen"
    codec = mimi.MIMI
    tokenizer_name = "tokenizer.json"
    manifest_format = 2  # for the packed projections
    checked_commits: ClassVar[Mapping[str, str]] = {
        "qwen/qwen3-tts-12hz-0.6b-base": "5d83992436eae1d760afd27aff78a71d676296fc",
        "qwen/qwen3-tts-12hz-0.6b-customvoice": "85e237c12c027371202489a0ec509ded67b5e4b5",
        "qwen/qwen3-tts-12hz-1.7b-base": "fd4b254389122332181a7c3db7f27e918eec64e3",
        "qwen/qwen3-tts-12hz-1.7b-customvoice": "0c0e3051f131929182e2c023b9537f8b1c68adfe",
        "qwen/qwen3-tts-12hz-1.7b-voicedesign": "5ecdb67327fd37bb2e042aab12ff7391903235d3",
    }

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return config_value(folder, "model_type") == "qwen3_tts"

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, download: Download = no_download
    ) -> Self:
        config = read_json(folder / CONFIG)
        is_12hz = config.get("tokenizer_type") == "qwen3_tts_tokenizer_12hz"
        if not is_12hz or config.get("tts_model_type") not in _KINDS:
            raise BundleError(
                f"{folder} is not one of Qwen3-TTS's 12Hz models: Base, CustomVoice or VoiceDesign"
            )

        require_files(folder, [_GENERATION_CONFIG, _CODEC_CONFIG, *_FILES], download)
        generation = _read_object(folder / _GENERATION_CONFIG)
        codec = _read_object(folder / _CODEC_CONFIG)
        if generation.get("top_p", 1) != 1 or generation.get("subtalker_top_p", 1) != 1:
            raise BundleError(
                f"{folder / _GENERATION_CONFIG} has a top_p other than 1, which is not implemented"
            )
        return cls(folder, config | our_keys(generation, codec))

    @classmethod
    def graph_config(cls, config: Config, stage: str) -> Config:
        """Every model shares the codec's graphs, and those of one size share the talker's."""
        if stage in ("codec", "encoder"):
            return {"family": cls.family, "codec": config["codec"]}
        if stage == "speaker":
            return config

        talker = dict(config.get("talker_config", {}))
        for table in _PROMPT_TABLES:
            talker.pop(table, None)
        return {
            "family": cls.family,
            "talker_config": talker,
            "generation": config["generation"],
            "context": config["context"],
        }

    @classmethod
    def voice_source(cls, config: Config) -> VoiceSource:
        return Clips()

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in _FILES]

    def tokenizer(self) -> bytes:
        vocabulary = _read_object(self.folder / _VOCABULARY)
        merges_path = self.folder / _MERGES
        try:
            tokenizer = Tokenizer(models.BPE(vocabulary, _read_merges(merges_path)))
        except Exception as error:  # `tokenizers` has no class of its own for errors
            raise damaged(merges_path, error) from error

        split = pre_tokenizers.Split(Regex(_SPLIT_PATTERN), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, as_bytes])
        return tokenizer.to_str().encode()

    def weights(self) -> dict[str, Weights]:
        """Only Base clones, so the other kinds leave the codec's encoder out."""
        codec = read_safetensors(self.folder / _CODEC_WEIGHTS)
        model = read_safetensors(self.folder / _WEIGHTS)

        talker = _for_network(without(model, "speaker_encoder."), "talker.")
        decoder = _for_network(without(codec, "encoder."), "decoder.")
        stages = {"temporal": talker, "depth": talker, "codec": decoder}

        if self.config["tts_model_type"] == "base":
            encoder_config = self.config["codec"]["encoder_config"]
            encoder = under(codec, "encoder.")
            stages["encoder"] = mimi.from_transformers(encoder, encoder_config["head_dim"])
            stages["speaker"] = under(model, "speaker_encoder.")
        return stages

    def presets(self) -> dict[str, Preset]:
        speakers = self.config["talker_config"].get("spk_id")
        if not speakers:
            return UNNAMED_SPEAKER

        presets: dict[str, Preset] = {}
        for name in sorted(speakers, key=lambda name: name != _DEFAULT_SPEAKER):
            make = partial(self._speaker_tensors, name)
            presets[name] = partial(Voice, name, "", "Apache-2.0", make)
        return presets

    def _speaker_tensors(self, name: str, _: Bundle) -> Arrays:
        """A preset speaker is a row of the talker's table of codes, and perhaps a dialect."""
        talker = self.config["talker_config"]
        table = self.weights()["temporal"]["model.codec_embedding.weight"].read()
        row = talker["spk_id"][name]
        tensors = {"speaker": table[row].astype(np.float32)}

        dialect = talker["spk_is_dialect"].get(name)
        if dialect:
            tensors["dialect"] = np.array([talker["codec_language_id"][dialect]])
        return tensors


def our_keys(generation: Config, codec: Config) -> Config:
    """What a bundle adds to the published config, from the checkpoint's two other configs."""
    sampling = {key: generation.get(key, default) for key, default in _DEFAULT_SAMPLING.items()}
    return {"family": "qwen", "context": CONTEXT, "generation": sampling, "codec": codec}


def _for_network(weights: Weights, prefix: str) -> Weights:
    """Takes the prefix off, and packs the projections.

    A tensor without the prefix is kept, so that the exporter can say that it does not belong.
    """
    renamed = {name.removeprefix(prefix): stored for name, stored in weights.items()}
    return packed(renamed, stacked)


def _read_merges(path: Path) -> list[Any]:
    merges = []
    for line in re.split("[\r\n]", read_text(path)):
        if line and not line.startswith("#version"):
            merges.append(tuple(line.split(" ")))
    return merges


def _read_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise damaged(path, error) from error
