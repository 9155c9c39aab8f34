"""Qwen3-TTS's talker and code predictor. Parameters are named as in its file, after `packing`."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors
from .configs import Shapes, from_json
from .depth_cache import DepthCache, DepthPass
from .ecapa import Ecapa, EcapaConfig
from .kv_cache import KVCache, empty_caches
from .layers import Embedding, Fusible
from .mimi import MimiEncoder
from .mimi_config import MimiConfig
from .qwen_codec import QwenCodec, QwenCodecConfig
from .qwen_layers import Transformer, TransformerConfig
from .sampling import MIN_TEMPERATURE, frame_outputs, sample

_SPEAKER = -2  # A position with this as its first code takes the speaker's vector.
_FORBIDDEN = -1e9  # the score of a code that must not be drawn


def network(stage: str, config: dict[str, Any], shapes: Shapes) -> nn.Module:
    if stage in ("temporal", "depth"):
        return Qwen(QwenConfig.parse(config))
    if stage == "speaker":
        return Ecapa(from_json(EcapaConfig, config["speaker_encoder_config"]))

    codec = config["codec"]
    if stage == "encoder":
        mimi = MimiConfig.parse_transformers(codec["encoder_config"])
        return MimiEncoder(mimi, has_decoder_weights=False)
    return QwenCodec(QwenCodecConfig.parse(codec["decoder_config"]))


@dataclass(frozen=True)
class QwenConfig:
    """The part of a bundle's config that shapes the talker and the code predictor."""

    talker: TransformerConfig
    predictor: TransformerConfig
    text_vocab_size: int
    text_hidden_size: int
    codebooks: int
    sound_codes: int  # in each codebook
    first_codes: int  # in the first codebook, which has special codes after those of sound
    end_code: int  # the special code that ends the speech
    first_top_k: int
    other_top_k: int
    context: int  # the length of the talker's KV cache

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        talker = config["talker_config"]
        predictor = talker["code_predictor_config"]
        generation = config["generation"]
        return cls(
            talker=from_json(TransformerConfig, talker),
            predictor=from_json(TransformerConfig, predictor),
            text_vocab_size=talker["text_vocab_size"],
            text_hidden_size=talker["text_hidden_size"],
            codebooks=talker["num_code_groups"],
            sound_codes=predictor["vocab_size"],
            first_codes=talker["vocab_size"],
            end_code=talker["codec_eos_token_id"],
            first_top_k=generation["top_k"],
            other_top_k=generation["subtalker_top_k"],
            context=config["context"],
        )


class _TextProjection(nn.Module):
    """Brings a token's vector to the talker's width."""

    def __init__(self, text_dim: int, dim: int) -> None:
        super().__init__()
        self.linear_fc1 = nn.Linear(text_dim, text_dim)
        self.linear_fc2 = nn.Linear(text_dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear_fc2(F.silu(self.linear_fc1(x)))


class _CodePredictor(nn.Module):
    """The weights of the depth transformer, with a table and a head for each later codebook."""

    def __init__(self, config: QwenConfig) -> None:
        super().__init__()
        talker_dim = config.talker.hidden_size
        dim = config.predictor.hidden_size
        later_codebooks = range(config.codebooks - 1)

        self.model: Any = Transformer(config.predictor)
        tables = [Embedding(config.sound_codes, talker_dim) for _ in later_codebooks]
        self.model.codec_embedding = nn.ModuleList(tables)
        heads = [nn.Linear(dim, config.sound_codes, bias=False) for _ in later_codebooks]
        self.lm_head = nn.ModuleList(heads)

        self.small_to_mtp_projection: nn.Module = nn.Identity()
        if dim != talker_dim:
            self.small_to_mtp_projection = nn.Linear(talker_dim, dim)


class Qwen(nn.Module):
    """The talker, which is the temporal stage, and the code predictor, which is depth."""

    open_ended = ("text", "last_codes")

    def __init__(self, config: QwenConfig) -> None:
        super().__init__()
        self.config = config
        dim = config.talker.hidden_size
        self.model: Any = Transformer(config.talker)
        self.model.text_embedding = nn.Embedding(config.text_vocab_size, config.text_hidden_size)
        self.model.codec_embedding = Embedding(config.first_codes, dim)
        self.text_projection = _TextProjection(config.text_hidden_size, dim)
        self.codec_head = nn.Linear(dim, config.first_codes, bias=False)
        self.code_predictor = _CodePredictor(config)
        self.sample = sample  # As an attribute it can be compiled, or replaced to check its draws.

    @property
    def _code_tables(self) -> list[Embedding]:
        return [self.model.codec_embedding, *self.code_predictor.model.codec_embedding]

    def temporal(self, inputs: Tensors) -> Tensors:
        """Reads `text` [B, T] and `last_codes` [B, T, Q], and gives each row's last `hidden`."""
        talker = self.model
        x = self.embed(inputs["text"], inputs["last_codes"], inputs["speaker"])

        cache = KVCache(inputs, x, len(talker.layers), talker.rotary, self.config.talker.groups)
        for layer, layer_cache in zip(talker.layers, cache.layers, strict=True):
            x = layer(x, layer_cache)

        outputs = cache.next_state()
        outputs["hidden"] = talker.norm(cache.last_real(x)).float()
        return outputs

    def embed(self, text: Tensor, codes: Tensor, speaker: Tensor) -> Tensor:
        """A position is the sum of its token and its codes. The code -1 adds nothing."""
        x = self.text_projection(self.model.text_embedding(text))

        speaker = speaker.to(x.dtype)
        is_speaker = codes[:, :, :1] == _SPEAKER
        x = x + speaker * is_speaker.to(x.dtype)

        for codebook, table in enumerate(self._code_tables):
            x = x + table(codes[:, :, codebook])
        return x

    def depth(self, inputs: Tensors) -> Tensors:
        """Makes a frame's `codes` [B, Q].

        The first comes from the talker's own head, and each other from a pass of the predictor.
        `temperature` [B, 2] is for the first and for the others.
        """
        config = self.config
        hidden = inputs["hidden"].to(self.codec_head.weight.dtype)
        uniform = inputs["uniform"].split(1, dim=1)
        temperatures = inputs["temperature"].clamp(min=MIN_TEMPERATURE)
        first_temperature, temperature = temperatures.split(1, dim=1)

        first_logits = self.codec_head(hidden).float().squeeze(1)
        scores = self._first_scores(first_logits, inputs["penalty"], inputs["may_end"])
        logits = [first_logits]
        codes = [self.sample(scores, first_temperature, config.first_top_k, uniform[0])]

        # The predictor reads the talker's vector, and then every code but the last.
        predictor = self.code_predictor.model
        length = len(uniform)
        rotate = predictor.rotary(torch.arange(length, device=hidden.device)[None])
        caches = [DepthCache() for _ in predictor.layers]
        tables = self._code_tables

        for codebook, head in enumerate(self.code_predictor.lm_head, start=1):
            is_first_pass = codebook == 1
            x = tables[codebook - 1].of_sampled(codes[-1])
            if is_first_pass:
                x = torch.cat([hidden, x], 1)
            x = self.code_predictor.small_to_mtp_projection(x)

            start = 0 if is_first_pass else codebook
            current = DepthPass(start, codebook + 1, length, x, rotate, config.predictor.groups)
            for layer, cache in zip(predictor.layers, caches, strict=True):
                x = layer(x, cache.at(current))
            if is_first_pass:
                x = x[:, 1:]

            scores = head(predictor.norm(x)).float().squeeze(1)
            logits.append(scores)
            codes.append(self.sample(scores, temperature, config.other_top_k, uniform[codebook]))
        return frame_outputs(codes, logits)

    def _first_scores(self, logits: Tensor, penalty: Tensor, may_end: Tensor) -> Tensor:
        """Penalises repeats, and forbids every special code but the one that ends the speech.

        `penalty` [B, first_codes] is 1 for a code that has not been drawn yet.
        """
        ids = torch.arange(self.config.first_codes, device=logits.device)
        is_sound = ids < self.config.sound_codes
        is_allowed_end = (ids == self.config.end_code) & (may_end > 0)
        scores = torch.where(logits < 0, logits * penalty, logits / penalty)
        return torch.where(is_sound | is_allowed_end, scores, _FORBIDDEN)

    def fusible(self) -> Fusible:
        functions: Fusible = [(self, "embed"), (self, "sample")]
        for layer in [*self.model.layers, *self.code_predictor.model.layers]:
            functions.append((layer, "forward"))
        return functions

    def state(self, rows: int) -> Tensors:
        talker = self.config.talker
        heads = talker.num_key_value_heads
        context = self.config.context
        return empty_caches(rows, talker.num_hidden_layers, heads, context, talker.head_dim)

    def example(self, method: str, rows: int) -> Tensors:
        config = self.config
        vector = torch.zeros(rows, 1, config.talker.hidden_size)
        if method == "temporal":
            return {
                "text": torch.ones(rows, 3, dtype=torch.int64),
                "last_codes": torch.ones(rows, 3, config.codebooks, dtype=torch.int64),
                "speaker": vector,
                "count": torch.ones(rows, 1, dtype=torch.int64),
            }
        return {
            "hidden": vector,
            "penalty": torch.ones(rows, config.first_codes),
            "may_end": torch.ones(rows, 1, dtype=torch.int64),
            "temperature": torch.ones(rows, 2),
            "uniform": torch.zeros(rows, config.codebooks),
        }
