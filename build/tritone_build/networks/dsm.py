"""The temporal and depth transformers of Kyutai's Delayed Streams Modeling (DSM)."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import COLDEST, Attend, Embedding, Layer, RMSNorm, Tensors, rotary, sample, write_ring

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
    branches: int = 1  # ours: 2 runs a branch with no text and no voice beside each stream, for guidance

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "DsmConfig":
        for key, value in _ONLY.items():
            if config.get(key, value) != value:
                raise ValueError(f"config.json has {key} = {config[key]!r}; only {value!r} is implemented")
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


class Dsm(nn.Module):
    """`prefill`, `temporal` and `depth` are pure functions of named tensors, with a row per stream."""

    def __init__(self, c: DsmConfig) -> None:
        super().__init__()
        self.config = c
        self.text_emb = Embedding(c.text_card + 1, c.dim, demux=True)
        self.emb = nn.ModuleList(Embedding(c.card + 1, c.dim) for _ in range(c.n_q))
        self.condition_provider: Any = nn.ModuleDict(
            {"conditioners": nn.ModuleDict({name: Conditioner(s, c.dim) for name, s in c.conditioners.items()})}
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
        self.depformer_emb: Any = nn.ModuleList(Embedding(c.card + 1, dim, low_rank=rank) for _ in range(c.dep_q - 1))
        self.depformer = _Layers([Layer(dim, heads, wide, sets=sets) for _ in range(c.depformer_num_layers)])
        self.linears: Any = nn.ModuleList(nn.Linear(dim, c.card, bias=False) for _ in range(c.dep_q))

    @classmethod
    def load(cls, folder: Path) -> "Dsm":
        config = json.loads((folder / "config.json").read_bytes())
        with torch.device("meta"):
            model = cls(DsmConfig.parse(config))
        model.load_state_dict(load_file(folder / config["moshi_name"]), assign=True)
        return model.float().eval()

    def state(self, rows: int) -> Tensors:
        """What `temporal` remembers of each stream. Zeros are a fresh one."""
        c = self.config
        lengths = {"key": c.context, "value": c.context}
        if c.cross_attention:
            lengths |= {"voice_key": VOICE_POSITIONS, "voice_value": VOICE_POSITIONS}
        state = {
            f"{name}{i}": torch.zeros(rows, c.num_heads * c.branches, length, c.dim // c.num_heads)
            for i in range(c.num_layers)
            for name, length in lengths.items()
        }
        return state | {"position": torch.zeros(rows, 1, dtype=torch.int64)}

    def prefill(self, t: Tensors) -> Tensors:
        """Each layer's view of the voices, from `speaker_wavs` [B, 625, 512] and `speaker_mask` [B, 625]."""
        c, speaker = self.config, self.condition_provider["conditioners"]["speaker_wavs"]
        filled, dtype = t["speaker_mask"].unsqueeze(-1) > 0, speaker.learnt_padding.dtype
        voice = torch.where(filled, speaker.output_proj(t["speaker_wavs"].to(dtype)), speaker.learnt_padding)
        if c.fuser["cross_attention_pos_emb"]:
            half = c.dim // 2
            places, lanes = (torch.arange(n, device=voice.device) for n in (VOICE_POSITIONS, half))
            phase = places[:, None] / 10_000 ** (lanes / (half - 1))
            voice = voice + c.fuser["cross_attention_pos_emb_scale"] * torch.cat([phase.cos(), phase.sin()], 1)
        state = {}
        for i, layer in enumerate(self.transformer.layers):
            state[f"voice_key{i}"], state[f"voice_value{i}"] = layer.cross_attention.project(voice.to(dtype), 1, 2)
        return state

    def temporal(self, t: Tensors) -> Tensors:
        """One step. Reads each branch's last text id and audio frame, and decides whether a word starts.

        `text_choices` [B, 2] holds the word machine's output if it pads and if it takes a word.
        The one that was chosen comes back as `text`, so that `depth` can follow with no round trip.
        """
        c, position = self.config, t["position"]
        rotate = rotary(position, c.dim // c.num_heads, c.max_period)
        index = (position % c.context).squeeze(1)
        written = (torch.arange(c.context, device=position.device) <= position)[:, None, None]
        out = {"position": position + 1}

        def ring(i: int) -> Attend:
            def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
                out[f"key{i}"] = keys = write_ring(t[f"key{i}"], rotate(k), index)
                out[f"value{i}"] = values = write_ring(t[f"value{i}"], v, index)
                return F.scaled_dot_product_attention(rotate(q), keys, values, written)

            return self._apart(attend)

        x = self.text_emb(t["last_text"])  # [B, branches, dim]
        for table, codes in zip(self.emb, t["last_codes"].split(c.branches, dim=1), strict=True):
            x = x + table(codes)
        for i, name in enumerate(c.fuser.get("sum", [])):
            conditioner = self.condition_provider["conditioners"][name]
            x = x + conditioner.output_proj(conditioner.embed(t["conditions"][:, i : i + 1]))
        for i, layer in enumerate(self.transformer.layers):
            x = layer(x, ring(i), voice=(t[f"voice_key{i}"], t[f"voice_value{i}"]) if c.cross_attention else None)
        hidden = self.out_norm(x)
        logits = self.text_linear(hidden[:, 0]).float()
        temperature = t["text_temperature"].clamp(min=COLDEST)
        drawn = sample(logits, temperature, c.lm_gen_config.get("top_k_text", 25), t["text_uniform"])
        word = (drawn == _NEW_WORD).long()
        text = t["text_choices"].gather(1, word)
        return out | {"hidden": hidden.float(), "word": word, "text": text, "logits": logits}

    def depth(self, t: Tensors) -> Tensors:
        """All the codes [B, Q] of one frame, a pass for each column of `uniform`."""
        c = self.config
        seen: dict[int, tuple[Tensor, Tensor]] = {}

        def so_far(i: int) -> Attend:
            def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
                if i not in seen:
                    seen[i] = k, v
                    return v  # attention to a single key
                seen[i] = torch.cat([seen[i][0], k], 2), torch.cat([seen[i][1], v], 2)
                return F.scaled_dot_product_attention(q, *seen[i])

            return self._apart(attend)

        hidden = t["hidden"].to(self.linears[0].weight.dtype)
        schedule = c.depformer_weights_per_step_schedule[: t["uniform"].shape[1]]
        starts = [self.depformer_in[weight_set](hidden) for weight_set in range(max(schedule) + 1)]
        temperature = t["temperature"].clamp(min=COLDEST)
        codes: list[Tensor] = []
        logits = []
        for k, (weight_set, uniform) in enumerate(zip(schedule, t["uniform"].split(1, dim=1), strict=True)):
            last = self.depformer_emb[k - 1].sampled(codes[-1]) if k else self.depformer_text_emb(t["text"])
            x = starts[weight_set] + last
            for i, layer in enumerate(self.depformer.layers):
                x = layer(x, so_far(i), weight_set)
            scores = self.linears[k](x).float()
            if c.branches == 2:
                guided, free = scores.split(1, dim=1)
                scores = free + t["guidance"].unsqueeze(2) * (guided - free)
            logits.append(scores)
            codes.append(sample(scores.squeeze(1), temperature, c.lm_gen_config.get("top_k", 250), uniform))
        return {"codes": torch.cat(codes, 1), "logits": torch.cat(logits, 1)}

    def _apart(self, attend: Attend) -> Attend:
        """Branches lie along the time axis, but must not see each other: to attention they are further heads."""
        branches = self.config.branches

        def as_heads(*qkv: Tensor) -> Tensor:
            return attend(*(x.flatten(1, 2).unsqueeze(2) for x in qkv)).squeeze(2).unflatten(1, (-1, branches))

        return attend if branches == 1 else as_heads
