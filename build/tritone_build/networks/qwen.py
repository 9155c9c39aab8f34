"""Qwen3-TTS's talker and code predictor. Parameters and settings are named as in its files."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .causal import Growing
from .layers import COLDEST, Attend, Embedding, Scale, Tensors, rotary, sample

_SPEAKER = -2  # in place of a position's first code: it takes the speaker's vector


class Layer(nn.Module):
    def __init__(self, c: dict[str, Any], window: int = 0) -> None:
        """The codec's layers have a `window`, scale what they add, and leave queries and keys unnormed."""
        super().__init__()
        dim, wide, self.head_dim, epsilon = c["hidden_size"], c["intermediate_size"], c["head_dim"], c["rms_norm_eps"]
        queries, keys = (c[heads] * self.head_dim for heads in ("num_attention_heads", "num_key_value_heads"))
        self.state_size = 2 * keys * max(window - 1, 0)
        self.input_layernorm, self.post_attention_layernorm = nn.RMSNorm(dim, epsilon), nn.RMSNorm(dim, epsilon)
        self.self_attn = _linears(q=(dim, queries), k=(dim, keys), v=(dim, keys), o=(queries, dim))
        for name in ("q_norm", "k_norm"):
            self.self_attn[name] = nn.Identity() if window else nn.RMSNorm(self.head_dim, epsilon)
        self.mlp = _linears(gate=(dim, wide), up=(dim, wide), down=(wide, dim))
        self.self_attn_layer_scale, self.mlp_layer_scale = (Scale(dim) if window else nn.Identity() for _ in range(2))

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        attention, mlp, y = self.self_attn, self.mlp, self.input_layernorm(x)
        q, k, v = (attention[f"{name}_proj"](y).unflatten(2, (-1, self.head_dim)).transpose(1, 2) for name in "qkv")
        mixed = attend(attention["q_norm"](q), attention["k_norm"](k), v).transpose(1, 2).flatten(2)
        x = x + self.self_attn_layer_scale(attention["o_proj"](mixed))
        y = self.post_attention_layernorm(x)
        return x + self.mlp_layer_scale(mlp["down_proj"](F.silu(mlp["gate_proj"](y)) * mlp["up_proj"](y)))


def _linears(**shapes: tuple[int, int]) -> nn.ModuleDict:
    return nn.ModuleDict({f"{name}_proj": nn.Linear(*shape, bias=False) for name, shape in shapes.items()})


class Transformer(nn.Module):
    def __init__(self, c: dict[str, Any], window: int = 0, **others: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(c, window) for _ in range(c["num_hidden_layers"]))
        self.norm = nn.RMSNorm(c["hidden_size"], c["rms_norm_eps"])
        self.rotary = partial(rotary, head_dim=c["head_dim"], max_period=c["rope_theta"], halves=True)
        for name, module in others.items():
            self.add_module(name, module)


class Qwen(nn.Module):
    """`temporal` and `depth` are pure functions of named tensors, with a row per stream."""

    open_ended = "text", "last_codes"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.talker, self.sampling, self.context = config["talker_config"], config["generation"], config["context"]
        c, small = self.talker, self.talker["code_predictor_config"]
        dim, text_dim, others = c["hidden_size"], c["text_hidden_size"], range(c["num_code_groups"] - 1)
        tables: Any = {"codec_embedding": Embedding(c["vocab_size"], dim)}
        self.model: Any = Transformer(c, text_embedding=nn.Embedding(c["text_vocab_size"], text_dim), **tables)
        self.text_projection = nn.ModuleDict(
            {"linear_fc1": nn.Linear(text_dim, text_dim), "linear_fc2": nn.Linear(text_dim, dim)}
        )
        self.codec_head = nn.Linear(dim, c["vocab_size"], bias=False)
        card, narrow = small["vocab_size"], small["hidden_size"]
        self.code_predictor: Any = nn.ModuleDict(
            {
                "model": Transformer(small, codec_embedding=nn.ModuleList(Embedding(card, dim) for _ in others)),
                "lm_head": nn.ModuleList(nn.Linear(narrow, card, bias=False) for _ in others),
                "small_to_mtp_projection": nn.Identity() if narrow == dim else nn.Linear(dim, narrow),
            }
        )

    @property
    def _tables(self) -> list[Embedding]:
        return [self.model.codec_embedding, *self.code_predictor["model"].codec_embedding]

    def state(self, rows: int) -> Tensors:
        c = self.talker
        return Growing.zeros(rows, c["num_hidden_layers"], c["num_key_value_heads"], self.context, c["head_dim"])

    def example(self, stage: str, rows: int) -> Tensors:
        c, ints = self.talker, partial(torch.ones, rows, dtype=torch.int64)
        vector, groups = torch.zeros(rows, 1, c["hidden_size"]), c["num_code_groups"]
        if stage == "temporal":
            return {"text": ints(3), "last_codes": ints(3, groups), "speaker": vector, "count": ints(1)}
        draws = {"temperature": torch.ones(rows, 2), "uniform": torch.zeros(rows, groups)}
        return {"hidden": vector, "penalty": torch.ones(rows, c["vocab_size"]), "may_end": ints(1)} | draws

    def temporal(self, t: Tensors) -> Tensors:
        """A position is the sum of its token in `text` [B, T] and its `last_codes` [B, T, Q]. A code of -1 is none."""
        projection, codes = self.text_projection, t["last_codes"]
        x = projection["linear_fc2"](F.silu(projection["linear_fc1"](self.model.text_embedding(t["text"]))))
        x = x + t["speaker"].to(x.dtype) * (codes[:, :, :1] == _SPEAKER).to(x.dtype)
        for i, table in enumerate(self._tables):
            x = x + table(codes[:, :, i])
        caches = Growing(t, x, self.model.rotary)
        for i, layer in enumerate(self.model.layers):
            x = layer(x, caches.layer(i))
        return caches.state | {"hidden": self.model.norm(caches.last(x)).float()}

    def depth(self, t: Tensors) -> Tensors:
        """A frame's `codes` [B, Q]: the first from the talker's own head, and a pass of the predictor for each other.

        `penalty` [B, vocabulary] is 1 for a first code that has not been drawn yet. `temperature` is [B, 2].
        """
        predictor = self.code_predictor
        seen: dict[int, tuple[Tensor, Tensor]] = {}
        hidden, uniform = t["hidden"].to(self.codec_head.weight.dtype), t["uniform"].split(1, dim=1)
        first, rest = t["temperature"].clamp(min=COLDEST).split(1, dim=1)
        logits = [self.codec_head(hidden).float().squeeze(1)]
        ids = torch.arange(self.talker["vocab_size"], device=hidden.device)
        ends = (ids == self.talker["codec_eos_token_id"]) & (t["may_end"] > 0)
        scores = torch.where(logits[0] < 0, logits[0] * t["penalty"], logits[0] / t["penalty"])
        scores = torch.where((ids < predictor["lm_head"][0].out_features) | ends, scores, -1e9)
        codes = [sample(scores, first, self.sampling["top_k"], uniform[0])]

        def so_far(i: int, rotate: Any) -> Attend:
            def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
                opening, k = i not in seen, rotate(k)
                seen[i] = (k, v) if opening else (torch.cat([seen[i][0], k], 2), torch.cat([seen[i][1], v], 2))
                return F.scaled_dot_product_attention(rotate(q), *seen[i], is_causal=opening, enable_gqa=True)

            return attend

        for k, (table, head) in enumerate(zip(self._tables, predictor["lm_head"], strict=False)):
            x = table.sampled(codes[-1]) if k else torch.cat([hidden, table.sampled(codes[0])], 1)
            x = predictor["small_to_mtp_projection"](x)
            rotate = predictor["model"].rotary(torch.arange(k + 1 if k else 0, k + 2, device=x.device)[None])
            for i, layer in enumerate(predictor["model"].layers):
                x = layer(x, so_far(i, rotate))
            logits.append(head(predictor["model"].norm(x if k else x[:, 1:])).float().squeeze(1))
            codes.append(sample(logits[-1], rest, self.sampling["subtalker_top_k"], uniform[k + 1]))
        return {"codes": torch.cat(codes, 1), "logits": torch.cat(logits, 1)}
