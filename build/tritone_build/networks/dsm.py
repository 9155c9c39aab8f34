"""The temporal and depth transformers of Kyutai's Delayed Streams Modeling (DSM)."""

import json
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from .attention import (
    Attend,
    DepthCache,
    DepthPass,
    Entries,
    Tensors,
    cache_state,
    causal_mask,
    empty_caches,
    last_real,
    open_caches,
    rotary,
)
from .layers import COLDEST, Embedding, Fusible, Layer, RMSNorm, frame_outputs, sample

VOICE_POSITIONS = 5 * 125  # five speakers' worth; the unused ones are still attended to
_NEW_WORD = 0
_ONLY = {
    "causal": True,
    "layer_scale": None,
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "depformer_pos_emb": "none",
    "depformer_multi_linear": True,
    "depformer_weights_per_step": True,
    "demux_second_stream": True,
}


@dataclass(frozen=True)
class DsmConfig:
    """The part of a checkpoint's `config.json` that shapes the networks, under its own names."""

    card: int
    n_q: int
    dep_q: int
    text_card: int
    dim: int
    num_heads: int
    num_layers: int
    hidden_scale: float
    context: int
    max_period: float
    depformer_dim: int
    depformer_num_heads: int
    depformer_num_layers: int
    depformer_dim_feedforward: int
    depformer_weights_per_step_schedule: list[int]
    depformer_low_rank_embeddings: int | None = None
    text_card_out: int | None = None
    cross_attention: bool = False
    conditioners: dict[str, Any] = field(default_factory=dict)
    fuser: dict[str, Any] = field(default_factory=dict)
    lm_gen_config: dict[str, Any] = field(default_factory=dict)
    branches: int = (
        1  # ours: 2 runs a branch with no text and no voice beside each stream, for guidance
    )
    codebooks: int | None = None  # ours: how many of `dep_q` are made
    prefill_chunk: int | None = (
        None  # ours: the most steps in one call of `temporal`, if it takes several
    )

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "DsmConfig":
        for key, value in _ONLY.items():
            if config.get(key, value) != value:
                raise ValueError(
                    f"config.json has {key} = {config[key]!r}; only {value!r} is implemented"
                )
        return cls(**{f.name: config[f.name] for f in fields(cls) if f.name in config})


class Conditioner(nn.Module):
    def __init__(self, spec: dict[str, Any], dim: int) -> None:
        super().__init__()
        settings = spec[spec["type"]]
        if spec["type"] == "lut":
            self.embed = nn.Embedding(settings["n_bins"] + 1, settings["dim"])
        self.output_proj = nn.Linear(settings["dim"], dim, bias=False)
        self.learnt_padding = nn.Parameter(torch.randn(1, 1, dim))


class _Layers(nn.Module):
    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)


class _Apart:
    """Branches lie along the time axis, but must not see each other: to attention they are further heads."""

    def __init__(self, attend: Attend, heads: int, branches: int) -> None:
        self._attend = attend
        self._heads = heads
        self._branches = branches

    def __call__(self, *qkv: Tensor) -> Tensor:
        if self._branches == 1:
            return self._attend(*qkv)
        mixed = self._attend(*(_regrouped(x, self._heads * self._branches) for x in qkv))
        return _regrouped(mixed, self._heads)


def _regrouped(x: Tensor, groups: int) -> Tensor:
    """The same vectors in the same order, as [B, groups, T, C]."""
    return x.flatten(1).unflatten(1, (groups, -1, int(x.shape[-1])))


class Dsm(nn.Module):
    """`prefill`, `temporal` and `depth` are pure functions of named tensors, with a row per stream."""

    def __init__(self, c: DsmConfig) -> None:
        super().__init__()
        self.config = c
        self.open_ended = ("last_text", "last_codes") if c.prefill_chunk else ()
        self.sample = sample
        self.text_emb = Embedding(c.text_card + 1, c.dim, demux=True)
        self.emb = nn.ModuleList(Embedding(c.card + 1, c.dim) for _ in range(c.n_q))
        self.condition_provider: Any = nn.ModuleDict(
            {
                "conditioners": nn.ModuleDict(
                    {name: Conditioner(s, c.dim) for name, s in c.conditioners.items()}
                )
            }
        )
        wide = int(c.hidden_scale * c.dim)
        self.transformer = _Layers(
            [Layer(c.dim, c.num_heads, wide, cross=c.cross_attention) for _ in range(c.num_layers)]
        )
        self.out_norm = RMSNorm(c.dim)
        self.text_linear = nn.Linear(c.dim, c.text_card_out or c.text_card, bias=False)

        dim, rank = c.depformer_dim, c.depformer_low_rank_embeddings
        heads, wide = c.depformer_num_heads, c.depformer_dim_feedforward
        sets = max(c.depformer_weights_per_step_schedule) + 1
        self.depformer_in = nn.ModuleList(nn.Linear(c.dim, dim, bias=False) for _ in range(sets))
        self.depformer_text_emb = Embedding(c.text_card + 1, dim, low_rank=rank, demux=True)
        self.depformer_emb: Any = nn.ModuleList(
            Embedding(c.card + 1, dim, low_rank=rank) for _ in range(c.dep_q - 1)
        )
        self.depformer = _Layers(
            [Layer(dim, heads, wide, sets=sets) for _ in range(c.depformer_num_layers)]
        )
        self.linears: Any = nn.ModuleList(
            nn.Linear(dim, c.card, bias=False) for _ in range(c.dep_q)
        )

    @classmethod
    def load(cls, folder: Path) -> "Dsm":
        config = json.loads((folder / "config.json").read_bytes())
        with torch.device("meta"):
            model = cls(DsmConfig.parse(config))
        model.load_state_dict(load_file(folder / config["moshi_name"]), assign=True)
        return model.float().eval()

    def fusible(self) -> Fusible:
        layers = [*self.transformer.layers, *self.depformer.layers]
        return [(self, "embed"), (self, "sample"), *((layer, "block") for layer in layers)]

    def state(self, rows: int) -> Tensors:
        """What `temporal` remembers of each stream. Zeros are a fresh one."""
        c = self.config
        heads, head_dim = c.num_heads * c.branches, c.dim // c.num_heads
        state = empty_caches(rows, c.num_layers, heads, c.context, head_dim)
        for i in range(c.num_layers if c.cross_attention else 0):
            state[f"voice_key{i}"] = torch.zeros(rows, heads, VOICE_POSITIONS, head_dim)
            state[f"voice_value{i}"] = torch.zeros(rows, heads, VOICE_POSITIONS, head_dim)
        return state

    def example(self, method: str, rows: int) -> Tensors:
        c = self.config
        ints, floats = partial(torch.ones, rows, dtype=torch.int64), partial(torch.ones, rows)
        if method == "prefill":
            width = c.conditioners["speaker_wavs"]["tensor"]["dim"]
            return {
                "speaker_wavs": floats(VOICE_POSITIONS, width),
                "speaker_mask": ints(VOICE_POSITIONS),
            }
        if method == "temporal":
            steps = [3] if c.prefill_chunk else []
            inputs = {
                "last_text": ints(*steps, c.branches),
                "last_codes": ints(*steps, c.n_q * c.branches),
            }
            inputs |= {
                "text_choices": ints(2),
                "text_temperature": floats(1),
                "text_uniform": floats(1),
            }
            if c.fuser.get("sum"):
                inputs["conditions"] = ints(len(c.fuser["sum"]))
            if c.prefill_chunk:
                inputs["count"] = ints(1)
            return inputs
        passes = 1 if method == "first_codebook" else c.codebooks or c.dep_q
        inputs = {"hidden": floats(c.branches, c.dim), "text": ints(1), "temperature": floats(1)}
        inputs["uniform"] = floats(passes)
        if c.branches == 2:
            inputs["guidance"] = floats(1)
        return inputs

    def prefill(self, t: Tensors) -> Tensors:
        """Each layer's view of the voices, from `speaker_wavs` [B, 625, 512] and `speaker_mask` [B, 625]."""
        c, speaker = self.config, self.condition_provider["conditioners"]["speaker_wavs"]
        filled, dtype = t["speaker_mask"].unsqueeze(-1) > 0, speaker.learnt_padding.dtype
        voice = torch.where(
            filled, speaker.output_proj(t["speaker_wavs"].to(dtype)), speaker.learnt_padding
        )
        if c.fuser["cross_attention_pos_emb"]:
            half = c.dim // 2
            places, lanes = (torch.arange(n, device=voice.device) for n in (VOICE_POSITIONS, half))
            phase = places[:, None] / 10_000 ** (lanes / (half - 1))
            voice = voice + c.fuser["cross_attention_pos_emb_scale"] * torch.cat(
                [phase.cos(), phase.sin()], 1
            )
        state = {}
        for i, layer in enumerate(self.transformer.layers):
            state[f"voice_key{i}"], state[f"voice_value{i}"] = (
                layer.cross_attention.keys_and_values(voice.to(dtype))
            )
        return state

    def temporal(self, t: Tensors) -> Tensors:
        """Reads each branch's last text id and audio frame, and decides whether a word starts.

        `text_choices` [B, 2] holds the word machine's output if it pads and if it takes a word.
        The one that was chosen comes back as `text`, so that `depth` can follow with no round trip.

        With `count`, the ids have an axis of steps, of which that many are real, and the decision is
        for the last. Several steps must not reach the ring's end.
        """
        c = self.config
        several = "count" in t
        position = t["position"]
        steps = torch.arange(t["last_text"].shape[1] if several else 1, device=position.device)
        positions = position + steps if several else position

        x = self.embed(t["last_text"], t["last_codes"], t.get("conditions"))
        rotate = rotary(positions, c.dim // c.num_heads, c.max_period)
        mask = causal_mask(positions, c.context, x.dtype)
        caches = open_caches(t, c.num_layers, Entries(position % c.context, steps), mask, rotate)
        for i, layer in enumerate(self.transformer.layers):
            voice = (t[f"voice_key{i}"], t[f"voice_value{i}"]) if c.cross_attention else None
            x = layer(x, _Apart(caches[i], c.num_heads, c.branches), voice=voice)
        if several:
            x = torch.cat(
                [last_real(y, steps, t["count"]) for y in _regrouped(x, c.branches).unbind(1)], 1
            )

        hidden = self.out_norm(x)
        logits = self.text_linear(hidden[:, 0]).float()
        temperature = t["text_temperature"].clamp(min=COLDEST)
        drawn = self.sample(
            logits, temperature, c.lm_gen_config.get("top_k_text", 25), t["text_uniform"]
        )
        word = (drawn == _NEW_WORD).long()
        text = t["text_choices"].gather(1, word)
        state = {"position": position + t.get("count", 1)} | cache_state(caches)
        return state | {"hidden": hidden.float(), "word": word, "text": text, "logits": logits}

    def embed(self, text: Tensor, codes: Tensor, conditions: Tensor | None) -> Tensor:
        """To [B, branches * steps, dim], with each branch's steps together."""
        c = self.config
        x = self.text_emb(text)
        for table, column in zip(self.emb, codes.split(c.branches, dim=-1), strict=True):
            x = x + table(column)
        if x.ndim == 4:
            x = x.transpose(1, 2).flatten(1).unflatten(1, (-1, c.dim))
        if conditions is not None:
            for i, name in enumerate(c.fuser["sum"]):
                conditioner = self.condition_provider["conditioners"][name]
                x = x + conditioner.output_proj(conditioner.embed(conditions[:, i : i + 1]))
        return x

    def depth(self, t: Tensors) -> Tensors:
        """All the codes [B, Q] of one frame, a pass for each column of `uniform`."""
        c = self.config
        hidden = t["hidden"].to(self.linears[0].weight.dtype)
        uniform = t["uniform"].split(1, dim=1)
        schedule = c.depformer_weights_per_step_schedule[: len(uniform)]
        starts = [self.depformer_in[weight_set](hidden) for weight_set in range(max(schedule) + 1)]
        temperature = t["temperature"].clamp(min=COLDEST)
        caches = [DepthCache() for _ in self.depformer.layers]
        codes: list[Tensor] = []
        logits = []
        for k, weight_set in enumerate(schedule):
            last = (
                self.depformer_emb[k - 1].sampled(codes[-1])
                if k
                else self.depformer_text_emb(t["text"])
            )
            x = starts[weight_set] + last
            current = DepthPass(k, k + 1, len(schedule), x)
            for layer, cache in zip(self.depformer.layers, caches, strict=True):
                x = layer(
                    x, _Apart(cache.at(current), c.depformer_num_heads, c.branches), weight_set
                )
            scores = self.linears[k](x).float()
            if c.branches == 2:
                guided, free = scores.split(1, dim=1)
                scores = free + t["guidance"].unsqueeze(2) * (guided - free)
            logits.append(scores)
            codes.append(
                self.sample(
                    scores.squeeze(1), temperature, c.lm_gen_config.get("top_k", 250), uniform[k]
                )
            )
        return frame_outputs(codes, logits)

    def first_codebook(self, t: Tensors) -> Tensors:
        """`depth` with one column of `uniform`, for the steps on which the other codebooks are still delayed."""
        return self.depth(t)
