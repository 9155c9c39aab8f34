"""The temporal and depth transformers of Kyutai's Delayed Streams Modeling (DSM)."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import Attend, Embedding, Layer, RMSNorm, rotary, sample, write_ring

Tensors = dict[str, Tensor]

VOICE_POSITIONS = 5 * 125  # five speakers' worth; the unused ones are still attended to
_NEW_WORD = 0
_COLDEST = 1e-8  # temperature 0 means greedy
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
        self.linears = nn.ModuleList(nn.Linear(dim, c.card, bias=False) for _ in range(c.dep_q))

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
            f"{name}{i}": torch.zeros(rows, c.num_heads, length, c.dim // c.num_heads)
            for i in range(c.num_layers)
            for name, length in lengths.items()
        }
        if c.fuser.get("sum"):
            state["condition"] = torch.zeros(rows, 1, c.dim)
        return state | {"position": torch.zeros(rows, 1, dtype=torch.int64)}

    def prefill(self, t: Tensors) -> Tensors:
        """The state that depends on the voice alone.

        Takes `speaker_wavs` [B, 625, 512], `speaker_mask` [B, 625], and an index [B, 1] under the
        name of each summed conditioner.
        """
        c, conditioners = self.config, self.condition_provider["conditioners"]
        state: dict[str, Any] = {}
        if summed := c.fuser.get("sum"):
            state["condition"] = sum(conditioners[n].output_proj(conditioners[n].embed(t[n])) for n in summed)
        if c.cross_attention:
            speaker = conditioners["speaker_wavs"]
            filled = t["speaker_mask"].unsqueeze(-1) > 0
            voice = torch.where(filled, speaker.output_proj(t["speaker_wavs"]), speaker.learnt_padding)
            if c.fuser["cross_attention_pos_emb"]:
                half = c.dim // 2
                phase = torch.arange(VOICE_POSITIONS)[:, None] / 10_000 ** (torch.arange(half) / (half - 1))
                voice = voice + c.fuser["cross_attention_pos_emb_scale"] * torch.cat([phase.cos(), phase.sin()], 1)
            for i, layer in enumerate(self.transformer.layers):
                state[f"voice_key{i}"], state[f"voice_value{i}"] = layer.cross_attention.project(voice, 1, 2)
        return state

    def temporal(self, t: Tensors) -> Tensors:
        """One step. Reads the last text id and audio frame, and decides whether a word starts.

        `text_choices` [B, 2] holds the word machine's output if it pads and if it takes a word.
        The one that was chosen comes back as `text`, so that `depth` can follow with no round trip.
        """
        c, position = self.config, t["position"]
        rotate = rotary(position, c.dim // c.num_heads, c.max_period)
        index = (position % c.context).squeeze(1)
        written = (torch.arange(c.context) <= position)[:, None, None]
        out = {"position": position + 1}

        def ring(i: int) -> Attend:
            def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
                out[f"key{i}"] = keys = write_ring(t[f"key{i}"], rotate(k), index)
                out[f"value{i}"] = values = write_ring(t[f"value{i}"], v, index)
                return F.scaled_dot_product_attention(rotate(q), keys, values, written)

            return attend

        x = self.text_emb(t["last_text"])  # [B, 1, dim]
        for table, codes in zip(self.emb, t["last_codes"].split(1, dim=1), strict=True):
            x = x + table(codes)
        if "condition" in t:
            x = x + t["condition"]
        for i, layer in enumerate(self.transformer.layers):
            x = layer(x, ring(i), voice=(t[f"voice_key{i}"], t[f"voice_value{i}"]) if c.cross_attention else None)
        hidden = self.out_norm(x)
        logits = self.text_linear(hidden).squeeze(1)
        temperature = t["text_temperature"].clamp(min=_COLDEST)
        drawn = sample(logits, temperature, c.lm_gen_config.get("top_k_text", 25), t["text_uniform"])
        word = (drawn == _NEW_WORD).long()
        return out | {"hidden": hidden, "word": word, "text": t["text_choices"].gather(1, word), "logits": logits}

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

            return attend

        starts = [project(t["hidden"]) for project in self.depformer_in]
        temperature = t["temperature"].clamp(min=_COLDEST)
        codes: list[Tensor] = []
        logits = []
        for k, uniform in enumerate(t["uniform"].split(1, dim=1)):
            weight_set = c.depformer_weights_per_step_schedule[k]
            last = self.depformer_emb[k - 1].sampled(codes[-1]) if k else self.depformer_text_emb(t["text"])
            x = starts[weight_set] + last
            for i, layer in enumerate(self.depformer.layers):
                x = layer(x, so_far(i), weight_set)
            logits.append(self.linears[k](x))
            codes.append(sample(logits[-1].squeeze(1), temperature, c.lm_gen_config.get("top_k", 250), uniform))
        return {"codes": torch.cat(codes, 1), "logits": torch.cat(logits, 1)}
