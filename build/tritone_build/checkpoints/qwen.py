"""A Qwen3-TTS 12Hz checkpoint: the talker, its codec, its tokenizer and its preset speakers."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.families.qwen.family import CONTEXT
from tritone_backend.stages import Arrays
from tritone_build.networks.packing import packed

from . import mimi
from .parts import (
    MIMI,
    NO_VOICE,
    Preset,
    Stored,
    Voice,
    Weights,
    damaged,
    read_safetensors,
    read_text,
    require_files,
    under,
)

_CONFIGS = "generation_config.json", "speech_tokenizer/config.json"
_FILES = "vocab.json", "merges.txt", "speech_tokenizer/model.safetensors", "model.safetensors"
_KINDS = "base", "custom_voice", "voice_design"
_DEFAULT_SPEAKER = "aiden"  # native in English. The config lists a speaker of Chinese first
_SAMPLING = {"temperature": 0.9, "top_k": 50, "subtalker_temperature": 0.9, "subtalker_top_k": 50}
_SAMPLING |= {"repetition_penalty": 1.05, "max_new_tokens": 2048}
# Qwen's own pattern. From a local folder its package takes Mistral's by mistake.
_PIECES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


@dataclass(frozen=True)
class QwenCheckpoint:
    config: dict[
        str, Any
    ]  # its own, with the keys `generation` and `codec` for its two other configs
    files: list[Path]

    family, codec, tokenizer_name = "qwen", MIMI, "tokenizer.json"

    @classmethod
    def open(
        cls, folder: Path, config: dict[str, Any], get: Callable[[str], object]
    ) -> "QwenCheckpoint":
        """`get` brings a file into the folder."""
        if (
            config.get("tokenizer_type") != "qwen3_tts_tokenizer_12hz"
            or config.get("tts_model_type") not in _KINDS
        ):
            raise BundleError(
                f"{folder} is not one of Qwen3-TTS's 12Hz models: Base, CustomVoice or VoiceDesign"
            )
        require_files(folder, [*_CONFIGS, *_FILES], get)
        generation, codec = (_read_json(folder / name) for name in _CONFIGS)
        if (generation.get("top_p", 1), generation.get("subtalker_top_p", 1)) != (1, 1):
            raise BundleError(
                f"{folder / _CONFIGS[0]} has a top_p other than 1, which is not implemented"
            )
        return cls(config | our_keys(generation, codec), [folder / name for name in _FILES])

    def tokenizer(self) -> bytes:
        vocabulary, path = _read_json(self.files[0]), self.files[1]
        try:
            lines = re.split("[\r\n]", read_text(path))
            merges: Any = [
                tuple(line.split(" ")) for line in lines if line and not line.startswith("#version")
            ]
            tokenizer = Tokenizer(models.BPE(vocabulary, merges))
        except Exception as error:  # it has no class of its own
            raise damaged(path, error) from error
        tokenizer.normalizer = normalizers.NFC()
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Split(Regex(_PIECES), "isolated"), as_bytes]
        )
        return tokenizer.to_str().encode()

    def weights(self) -> dict[str, Weights]:
        """For each stage. Only Base clones, so the others leave the codec's encoder out."""
        codec, tensors = map(read_safetensors, self.files[2:])
        talker = {
            n.removeprefix("talker."): t
            for n, t in tensors.items()
            if not n.startswith("speaker_encoder.")
        }
        decoder = {
            n.removeprefix("decoder."): t for n, t in codec.items() if not n.startswith("encoder.")
        }
        talker, decoder = packed(talker, _stacked), packed(decoder, _stacked)
        stages = {"temporal": talker, "depth": talker, "codec": decoder}
        if self.config["tts_model_type"] != "base":
            return stages
        head_dim = self.config["codec"]["encoder_config"]["head_dim"]
        encoder = mimi.from_transformers(under(codec, "encoder."), head_dim)
        return stages | {"encoder": encoder, "speaker": under(tensors, "speaker_encoder.")}

    def presets(self) -> dict[str, Preset]:
        """The default comes first."""
        speakers = self.config["talker_config"].get("spk_id") or ()
        names = sorted(speakers, key=lambda name: name != _DEFAULT_SPEAKER)
        return {
            name: partial(Voice, name, "", "Apache-2.0", partial(self._speaker, name))
            for name in names
        } or NO_VOICE

    def _speaker(self, name: str, _: Bundle) -> Arrays:
        talker, table = (
            self.config["talker_config"],
            self.weights()["temporal"]["model.codec_embedding.weight"],
        )
        tensors = {"speaker": table.read()[talker["spk_id"][name]].astype(np.float32)}
        dialect = talker["spk_is_dialect"].get(name)
        return tensors | (
            {"dialect": np.array([talker["codec_language_id"][dialect]])} if dialect else {}
        )


def our_keys(generation: dict[str, Any], codec: dict[str, Any]) -> dict[str, Any]:
    """What a bundle adds to the checkpoint's config, from its two other configs."""
    sampling = {key: generation.get(key, default) for key, default in _SAMPLING.items()}
    return {"family": "qwen", "context": CONTEXT, "generation": sampling, "codec": codec}


def _stacked(parts: list[Stored]) -> Stored:
    shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
    return Stored(shape, lambda: np.concatenate([part.read() for part in parts]))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise damaged(path, error) from error
