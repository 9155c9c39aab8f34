"""Stand-ins for the published models: their shapes, with random weights on our own networks.

They need no download and no reference package. Only their weights need torch, so it is imported
late.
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
from tritone_build.checkpoints import kokoro
from tritone_build.checkpoints.mimi import MIMI
from tritone_build.checkpoints.protocol import Voice
from tritone_build.checkpoints.tensors import Stored, Weights
from tritone_loadtest.prompts import SENTENCES

from . import kokoro_stand_in
from .stand_in_configs import BYTE_LEVEL_TOKENS, SENTENCEPIECE_TOKENS, stand_in_config
from .stand_in_configs import SPEECH_FRAMES as SPEECH_FRAMES

if TYPE_CHECKING:
    from torch import Tensor

QWEN = "qwen-1.7b"
KYUTAI = "kyutai-1.6b"
KOKORO = "kokoro"
MODELS = QWEN, KYUTAI, KOKORO, "pocket", "qwen-0.6b", "kyutai-0.75b"

_VOICES = ["ada", "bo"]
_VOICE_FRAMES = 125
_TINY_VOICE_FRAMES = 10

_EVERY_LETTER = string.ascii_letters + string.digits + "'"
_QWEN_ROLES = ["assistant\nuser"] * 99  # They are said often, so that each becomes one token.
_TOKENIZER_TEXTS = [*SENTENCES, _EVERY_LETTER, *_QWEN_ROLES]

# The files that decide a stand-in's weights, voices and tokenizer.
_SOURCES = "stand_ins.py", "stand_in_configs.py", "random_weights.py", "kokoro_stand_in.py"


@dataclass(frozen=True)
class StandIn:
    """A checkpoint with random weights, in the form that the bundler takes."""

    family: str
    config: dict[str, Any]
    voice_frames: int

    @classmethod
    def of(cls, model: str, tiny: bool = False) -> "StandIn":
        """`model` is one of MODELS."""
        family, _, size = model.partition("-")
        if family == KOKORO:
            return cls(family, kokoro_stand_in.config(tiny), voice_frames=0)
        voice_frames = _TINY_VOICE_FRAMES if tiny else _VOICE_FRAMES
        return cls(family, stand_in_config(family, size, tiny), voice_frames)

    @property
    def codec(self) -> dict[str, Any]:
        return kokoro.CODEC if self.family == KOKORO else MIMI

    @property
    def stages(self) -> tuple[str, ...]:
        return ("temporal", "codec") if self.family == KOKORO else STAGES

    def skeleton(self, folder: Path) -> Bundle:
        """Writes a bundle with no graphs and no weights.

        That is enough for the engine, and for the torch runtime if it is handed `tensors`.
        """
        (folder / self.tokenizer_name).write_bytes(self.tokenizer())
        for number in range(len(_VOICES)):
            safetensors.numpy.save_file(self._voice(number), folder / VOICE_FILE.format(number))
        return replace(blank_bundle(self, self.stages, folder), voices=_VOICES)

    def bundle(self) -> Bundle:
        """Exports a whole bundle into the cache."""
        cache_key = [digest(Path(__file__).with_name(name)) for name in _SOURCES]
        voices = []
        for number, name in enumerate(_VOICES):
            voices.append(Voice(name, sha256="", licence=None, make=partial(self._voice, number)))
        return build_model(self, cache_key, voices, {})

    @property
    def tokenizer_name(self) -> str:
        return "tokenizer.model" if self.family == "kyutai" else "tokenizer.json"

    def tokenizer(self) -> bytes:
        """The file of a tokenizer that is trained on our own sentences."""
        if self.family == KOKORO:
            return kokoro_stand_in.tokenizer()
        if self.family == "kyutai":
            return _train_sentencepiece()
        return _train_byte_level_bpe()

    def shapes(self, stage: str) -> dict[str, tuple[int, ...]]:
        """The shape of each weight of the stage's network. Temporal and depth have one network."""
        from tritone_build.networks.catalog import network

        parameters = network(stage, self.config, {}).named_parameters()
        return {name: tuple(weight.shape) for name, weight in parameters}

    def tensors(self, stage: str, device: str, dtype: Any) -> dict[str, "Tensor"]:
        """The weights of the stage's network, made on the device."""
        tensors = {}
        for name, shape in self.shapes(stage).items():
            tensors[name] = self._weight(name, shape, device).to(dtype)
        return tensors

    def weights(self) -> dict[str, Weights]:
        """The weights of each stage. Each is made only when it is read."""

        def read(name: str, shape: tuple[int, ...]) -> Any:
            return self._weight(name, shape, "cpu").numpy()

        weights: dict[str, Weights] = {stage: {} for stage in self.stages}
        for stage in self.stages:
            for name, shape in self.shapes(stage).items():
                weights[stage][name] = Stored(shape, partial(read, name, shape))
        return weights

    def _weight(self, name: str, shape: tuple[int, ...], device: str) -> "Tensor":
        from .random_weights import random_weight

        weight = random_weight(name, shape, device)
        if self.family == KOKORO:
            return kokoro_stand_in.adjusted(name, weight)
        if name == "codec_head.weight":
            # Qwen must never draw the code that ends its speech.
            weight[self.config["talker_config"]["codec_eos_token_id"]] = 0
        if name == "text_linear.weight":
            # Without this, Kyutai's models would never choose to start a word.
            weight[0] *= 4
        return weight

    def _voice(self, seed: int, _bundle: Bundle | None = None) -> Arrays:
        config = self.config
        random = np.random.default_rng(seed)

        def normal(*shape: int) -> Any:
            return random.standard_normal(shape, dtype=np.float32)

        if self.family == KOKORO:
            return kokoro_stand_in.voice(config, random)

        if self.family == "qwen":
            return {"speaker": normal(config["talker_config"]["hidden_size"])}

        if self.family == "pocket":
            transformer = config["flow_lm"]["transformer"]
            heads = transformer["num_heads"]
            head_width = transformer["d_model"] // heads
            cache_shape = (transformer["num_layers"], heads, self.voice_frames, head_width)
            return {"keys": normal(*cache_shape), "values": normal(*cache_shape)}

        if config["cross_attention"]:
            width = config["conditioners"]["speaker_wavs"]["tensor"]["dim"]
            return {"speaker_wavs": normal(_VOICE_FRAMES, width)}

        return {"codes": random.integers(config["card"], size=(self.voice_frames, config["dep_q"]))}


def _train_sentencepiece() -> bytes:
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(_TOKENIZER_TEXTS),
        model_writer=model,
        model_type="bpe",
        vocab_size=SENTENCEPIECE_TOKENS,
        hard_vocab_limit=False,
        character_coverage=1,
        pad_id=3,
        minloglevel=2,
    )
    return model.getvalue()


def _train_byte_level_bpe() -> bytes:
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        _TOKENIZER_TEXTS, vocab_size=BYTE_LEVEL_TOKENS, min_frequency=1, show_progress=False
    )
    return tokenizer.to_str().encode()
