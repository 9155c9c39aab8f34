"""Stand-ins for the published models: their shapes, with random weights from our own networks.

They need no download and none of the makers' packages. They time as the real ones do, and sound like nothing.
"""

import io
import string
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from tritone_backend.bundles.manifest import STAGES, VOICE_FILE, Bundle, digest
from tritone_backend.stages import Arrays
from tritone_build.bundler import blank_bundle, build_model
from tritone_build.checkpoints import pocket, pocket_published, qwen
from tritone_build.checkpoints.dsm import kyutai_keys
from tritone_build.checkpoints.parts import MIMI, Stored, Voice, Weights
from tritone_loadtest.prompts import SENTENCES

from .published import kyutai_config, merged, qwen_configs

if TYPE_CHECKING:
    from torch import Tensor

QWEN, KYUTAI = "qwen-1.7b", "kyutai-1.6b"
MODELS = QWEN, KYUTAI, "pocket", "qwen-0.6b", "kyutai-0.75b"
SPEECH_FRAMES = (
    56  # 4.5 s, what a sentence takes. Random weights would never end, so this is forced
)
_VOICE_FRAMES = 125
_VOICES = ["ada", "bo"]
_TEXTS = [*SENTENCES, string.ascii_letters + string.digits + "'", *["assistant\nuser"] * 99]
_VOCABULARY = 600  # on our sentences, this gives about as many tokens a word as the real ones

_TINY_BLOCK = {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 72,
}
_TINY: dict[str, dict[str, Any]] = {
    "qwen": {
        "talker_config": {
            **_TINY_BLOCK,
            "hidden_size": 48,
            "num_hidden_layers": 2,
            "num_code_groups": 4,
            "text_hidden_size": 36,
            "text_vocab_size": 2000,
            "code_predictor_config": _TINY_BLOCK | {"hidden_size": 40, "num_hidden_layers": 1},
        },
        "codec": {
            "decoder_config": {
                **_TINY_BLOCK,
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
    },
    "kyutai": {
        "card": 40,
        "codebooks": 4,
        "text_card": _VOCABULARY,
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
    },
    "pocket": {
        "flow_lm": {
            "flow": {"depth": 2, "dim": 40},
            "transformer": {"d_model": 48, "num_heads": 3, "num_layers": 2},
        },
        "mimi": {
            "seanet": {"n_filters": 4},
            "transformer": {"d_model": 64, "num_heads": 2, "context": 41, "dim_feedforward": 56},
        },
    },
}


@dataclass(frozen=True)
class StandIn:
    """A checkpoint, as the bundler takes one."""

    family: str
    config: dict[str, Any]
    voice_frames: int

    codec = MIMI

    @classmethod
    def of(cls, model: str, tiny: bool = False) -> "StandIn":
        """`model` is one of MODELS."""
        family, _, size = model.partition("-")
        config = {"qwen": _qwen_config, "kyutai": _kyutai_config, "pocket": _pocket_config}[family](
            size
        )
        if tiny:
            return cls(family, merged(config, _TINY[family]), voice_frames=10)
        return cls(family, config, _VOICE_FRAMES)

    @property
    def tokenizer_name(self) -> str:
        return "tokenizer.model" if self.family == "kyutai" else "tokenizer.json"

    def skeleton(self, folder: Path) -> Bundle:
        """A bundle with no graphs and no weights: enough for the engine, and for the torch runtime with `tensors`."""
        (folder / self.tokenizer_name).write_bytes(self.tokenizer())
        for i in range(len(_VOICES)):
            safetensors.numpy.save_file(self._voice(i), folder / VOICE_FILE.format(i))
        return replace(blank_bundle(self, STAGES, folder), voices=_VOICES)

    def bundle(self) -> Bundle:
        """A whole one, exported into the cache."""
        code = [
            digest(Path(__file__).with_name(name)) for name in ("stand_ins.py", "random_weights.py")
        ]
        voices = [Voice(name, "", None, partial(self._voice, i)) for i, name in enumerate(_VOICES)]
        return build_model(self, code, voices, {})

    def tensors(self, stage: str, device: str, dtype: Any) -> dict[str, "Tensor"]:
        """The weights of the stage's network, made on the device. Temporal and depth have the same network."""
        return {
            name: self._weight(name, shape, device).to(dtype)
            for name, shape in self.shapes(stage).items()
        }

    def weights(self) -> dict[str, Weights]:
        def read(name: str, shape: Any) -> Any:
            return self._weight(name, shape, "cpu").numpy()

        return {
            stage: {
                name: Stored(shape, partial(read, name, shape))
                for name, shape in self.shapes(stage).items()
            }
            for stage in STAGES
        }

    def shapes(self, stage: str) -> dict[str, tuple[int, ...]]:
        from tritone_build.networks.catalog import network  # needs torch

        return {
            name: tuple(weight.shape)
            for name, weight in network(stage, self.config, {}).named_parameters()
        }

    def tokenizer(self) -> bytes:
        """Trained on our own sentences."""
        if self.family == "kyutai":
            from sentencepiece import SentencePieceTrainer

            model = io.BytesIO()
            sizes: Any = {
                "vocab_size": _VOCABULARY,
                "hard_vocab_limit": False,
                "character_coverage": 1,
            }
            SentencePieceTrainer.train(
                sentence_iterator=iter(_TEXTS),
                model_writer=model,
                model_type="bpe",
                pad_id=3,
                minloglevel=2,
                **sizes,
            )
            return model.getvalue()
        from tokenizers import ByteLevelBPETokenizer

        tokenizer = ByteLevelBPETokenizer()
        tokenizer.train_from_iterator(_TEXTS, 2 * _VOCABULARY, min_frequency=1, show_progress=False)
        return tokenizer.to_str().encode()

    def _weight(self, name: str, shape: tuple[int, ...], device: str) -> "Tensor":
        from .random_weights import random_weight  # needs torch

        weight = random_weight(name, shape, device)
        if name == "codec_head.weight":  # so that Qwen never draws the code that ends its speech
            weight[self.config["talker_config"]["codec_eos_token_id"]] = 0
        if name == "text_linear.weight":  # or Kyutai's models would never choose to start a word
            weight[0] *= 4
        return weight

    def _voice(self, seed: int, _: Bundle | None = None) -> Arrays:
        config, random = self.config, np.random.default_rng(seed)
        normal: Any = partial(random.standard_normal, dtype=np.float32)
        if self.family == "qwen":
            return {"speaker": normal(config["talker_config"]["hidden_size"])}
        if self.family == "pocket":
            c = config["flow_lm"]["transformer"]
            shape = (
                c["num_layers"],
                c["num_heads"],
                self.voice_frames,
                c["d_model"] // c["num_heads"],
            )
            return {"keys": normal(shape), "values": normal(shape)}
        if config["cross_attention"]:
            return {
                "speaker_wavs": normal(
                    (_VOICE_FRAMES, config["conditioners"]["speaker_wavs"]["tensor"]["dim"])
                )
            }
        return {"codes": random.integers(config["card"], size=(self.voice_frames, config["dep_q"]))}


def _qwen_config(size: str) -> dict[str, Any]:
    """Real weights leave the first frame silent, and random ones do not. So it is muted, and counts as silent."""
    published = qwen_configs(size.removesuffix("b").replace(".", "b"), "custom_voice")
    special = ("im_start", "im_end", "tts_pad", "tts_bos", "tts_eos")
    ids = {f"{name}_token_id": 2 * _VOCABULARY + i for i, name in enumerate(special)}
    ours = qwen.our_keys({"max_new_tokens": SPEECH_FRAMES + 1}, published["codec"])
    return published["model"] | ids | ours | {"muted_frames": 1}


def _kyutai_config(size: str) -> dict[str, Any]:
    config = kyutai_config(large=size == "1.6b")
    return config | kyutai_keys(config, None)


def _pocket_config(_: str) -> dict[str, Any]:
    """It says at once that it has ended, and then speaks on for the forced length."""
    ending = {
        "default_eos_threshold": -1e9,
        "model_recommended_frames_after_eos": SPEECH_FRAMES - 6,
    }
    return pocket.checked_config(pocket_published.config("english"), "english") | ending
