"""Qwen3-TTS's talker and code predictor. Parameters and settings are named as in its files, after `packing`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend, DepthCache, DepthPass, Tensors, empty_caches, rotary
from .causal import Growing
from .layers import COLDEST, Embedding, Fusible, Scale, frame_outputs, sample

_SPEAKER = -2  # in place of a position's first code: it takes the speaker's vector


class Layer(nn.Module):
    def __init__(self, c: dict[str, Any], window: int = 0) -> None:
        """The codec's layers have a `window`, scale what they add, and leave queries and keys unnormed."""
        super().__init__()
        dim, wide, self.head_dim, epsilon = (
            c["hidden_size"],
            c["intermediate_size"],
            c["head_dim"],
            c["rms_norm_eps"],
        )
        queries, keys = (
            c[heads] * self.head_dim for heads in ("num_attention_heads", "num_key_value_heads")
        )
        self.state_size = 2 * keys * max(window - 1, 0)
        self.input_layernorm, self.post_attention_layernorm = (
            nn.RMSNorm(dim, epsilon),
            nn.RMSNorm(dim, epsilon),
        )
        self._heads = [c["num_attention_heads"], c["num_key_value_heads"], c["num_key_value_heads"]]
        self.self_attn = _linears(qkv=(dim, queries + 2 * keys), o=(queries, dim))
        for name in ("q_norm", "k_norm"):
            self.self_attn[name] = nn.Identity() if window else nn.RMSNorm(self.head_dim, epsilon)
        self.mlp = _linears(gate_up=(dim, 2 * wide), down=(wide, dim))
        self.self_attn_layer_scale, self.mlp_layer_scale = (
            Scale(dim) if window else nn.Identity() for _ in range(2)
        )

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        attention = self.self_attn
        qkv = attention["qkv_proj"](self.input_layernorm(x))
        q, k, v = qkv.unflatten(2, (-1, self.head_dim)).transpose(1, 2).split(self._heads, dim=1)
        mixed = attend(attention["q_norm"](q), attention["k_norm"](k), v).transpose(1, 2).flatten(2)
        x = x + self.self_attn_layer_scale(attention["o_proj"](mixed))

        down = self.mlp["down_proj"]
        gate, up = self.mlp["gate_up_proj"](self.post_attention_layernorm(x)).split(
            down.in_features, dim=2
        )
        return x + self.mlp_layer_scale(down(F.silu(gate) * up))


def _linears(**shapes: tuple[int, int]) -> nn.ModuleDict:
    return nn.ModuleDict(
        {f"{name}_proj": nn.Linear(*shape, bias=False) for name, shape in shapes.items()}
    )


class Transformer(nn.Module):
    def __init__(self, c: dict[str, Any], window: int = 0, **others: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(c, window) for _ in range(c["num_hidden_layers"]))
        self.norm = nn.RMSNorm(c["hidden_size"], c["rms_norm_eps"])
        self.groups = c["num_attention_heads"] // c["num_key_value_heads"]
        self.rotary = partial(
            rotary, head_dim=c["head_dim"], max_period=c["rope_theta"], halves=True
        )
        for name, module in others.items():
            self.add_module(name, module)


class Qwen(nn.Module):
    """`temporal` and `depth` are pure functions of named tensors, with a row per stream."""

    open_ended = "text", "last_codes"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.talker, self.sampling, self.context = (
            config["talker_config"],
            config["generation"],
            config["context"],
        )
        c, small = self.talker, self.talker["code_predictor_config"]
        dim, text_dim, others = (
            c["hidden_size"],
            c["text_hidden_size"],
            range(c["num_code_groups"] - 1),
        )
        tables: Any = {"codec_embedding": Embedding(c["vocab_size"], dim)}
        self.model: Any = Transformer(
            c, text_embedding=nn.Embedding(c["text_vocab_size"], text_dim), **tables
        )
        self.text_projection = nn.ModuleDict(
            {"linear_fc1": nn.Linear(text_dim, text_dim), "linear_fc2": nn.Linear(text_dim, dim)}
        )
        self.codec_head = nn.Linear(dim, c["vocab_size"], bias=False)
        card, narrow = small["vocab_size"], small["hidden_size"]
        self.code_predictor: Any = nn.ModuleDict(
            {
                "model": Transformer(
                    small, codec_embedding=nn.ModuleList(Embedding(card, dim) for _ in others)
                ),
                "lm_head": nn.ModuleList(nn.Linear(narrow, card, bias=False) for _ in others),
                "small_to_mtp_projection": nn.Identity()
                if narrow == dim
                else nn.Linear(dim, narrow),
            }
        )
        self.sample = sample

    def fusible(self) -> Fusible:
        layers = [*self.model.layers, *self.code_predictor["model"].layers]
        return [(self, "embed"), (self, "sample"), *((layer, "forward") for layer in layers)]

    @property
    def _tables(self) -> list[Embedding]:
        return [self.model.codec_embedding, *self.code_predictor["model"].codec_embedding]

    def state(self, rows: int) -> Tensors:
        c = self.talker
        return empty_caches(
            rows, c["num_hidden_layers"], c["num_key_value_heads"], self.context, c["head_dim"]
        )

    def example(self, method: str, rows: int) -> Tensors:
        c, ints = self.talker, partial(torch.ones, rows, dtype=torch.int64)
        vector, groups = torch.zeros(rows, 1, c["hidden_size"]), c["num_code_groups"]
        if method == "temporal":
            return {
                "text": ints(3),
                "last_codes": ints(3, groups),
                "speaker": vector,
                "count": ints(1),
            }
        draws = {"temperature": torch.ones(rows, 2), "uniform": torch.zeros(rows, groups)}
        return {
            "hidden": vector,
            "penalty": torch.ones(rows, c["vocab_size"]),
            "may_end": ints(1),
        } | draws

    def temporal(self, t: Tensors) -> Tensors:
        """Reads `text` [B, T] and `last_codes` [B, T, Q], and gives the `hidden` vector of each row's last position."""
        talker = self.model
        x = self.embed(t["text"], t["last_codes"], t["speaker"])
        call = Growing(t, x, len(talker.layers), talker.rotary, talker.groups)
        for layer, cache in zip(talker.layers, call.caches, strict=True):
            x = layer(x, cache)
        return call.state | {"hidden": talker.norm(call.last(x)).float()}

    def embed(self, text: Tensor, codes: Tensor, speaker: Tensor) -> Tensor:
        """A position is the sum of its token and its codes. A code of -1 is none."""
        projection = self.text_projection
        x = projection["linear_fc2"](
            F.silu(projection["linear_fc1"](self.model.text_embedding(text)))
        )
        x = x + speaker.to(x.dtype) * (codes[:, :, :1] == _SPEAKER).to(x.dtype)
        for i, table in enumerate(self._tables):
            x = x + table(codes[:, :, i])
        return x

    def depth(self, t: Tensors) -> Tensors:
        """A frame's `codes` [B, Q]: the first from the talker's own head, and a pass of the predictor for each other.

        `penalty` [B, vocabulary] is 1 for a first code that has not been drawn yet. `temperature` is [B, 2].
        """
        predictor = self.code_predictor["model"]
        hidden = t["hidden"].to(self.codec_head.weight.dtype)
        uniform = t["uniform"].split(1, dim=1)
        first_temperature, temperature = t["temperature"].clamp(min=COLDEST).split(1, dim=1)

        logits = [self.codec_head(hidden).float().squeeze(1)]
        scores = self._first_scores(logits[0], t["penalty"], t["may_end"])
        codes = [self.sample(scores, first_temperature, self.sampling["top_k"], uniform[0])]

        length = len(uniform)  # the talker's vector, and every code but the last
        rotate = predictor.rotary(torch.arange(length, device=hidden.device)[None])
        caches = [DepthCache() for _ in predictor.layers]
        for k, (table, head) in enumerate(
            zip(self._tables, self.code_predictor["lm_head"], strict=False)
        ):
            x = table.sampled(codes[-1])
            if k == 0:
                x = torch.cat([hidden, x], 1)
            x = self.code_predictor["small_to_mtp_projection"](x)
            current = DepthPass(k + 1 if k else 0, k + 2, length, x, rotate, predictor.groups)
            for layer, cache in zip(predictor.layers, caches, strict=True):
                x = layer(x, cache.at(current))
            logits.append(head(predictor.norm(x if k else x[:, 1:])).float().squeeze(1))
            codes.append(
                self.sample(
                    logits[-1], temperature, self.sampling["subtalker_top_k"], uniform[k + 1]
                )
            )
        return frame_outputs(codes, logits)

    def _first_scores(self, logits: Tensor, penalty: Tensor, may_end: Tensor) -> Tensor:
        """With repeats penalised, and with no special code but the one that ends the speech."""
        ids = torch.arange(self.talker["vocab_size"], device=logits.device)
        is_sound = ids < self.code_predictor["lm_head"][0].out_features
        ends = (ids == self.talker["codec_eos_token_id"]) & (may_end > 0)
        scores = torch.where(logits < 0, logits * penalty, logits / penalty)
        return torch.where(is_sound | ends, scores, -1e9)
