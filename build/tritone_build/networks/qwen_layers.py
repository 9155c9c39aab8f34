"""The transformer that Qwen3-TTS's talker, its code predictor and its codec all have."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend, Rotary, merge_heads, rotary
from .layers import Scale


@dataclass(frozen=True)
class TransformerConfig:
    """A transformer's sizes, under the names of Qwen's configs."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rms_norm_eps: float
    rope_theta: float

    @property
    def groups(self) -> int:
        """How many heads of queries share each head of keys."""
        return self.num_attention_heads // self.num_key_value_heads


class _Attention(nn.Module):
    """Grouped-query attention, with its three input projections packed into one."""

    def __init__(self, config: TransformerConfig, norms_heads: bool) -> None:
        super().__init__()
        query_heads = config.num_attention_heads
        key_heads = config.num_key_value_heads
        self._head_counts = [query_heads, key_heads, key_heads]
        self._head_dim = config.head_dim

        dim = config.hidden_size
        self.qkv_proj = nn.Linear(dim, sum(self._head_counts) * config.head_dim, bias=False)
        self.o_proj = nn.Linear(query_heads * config.head_dim, dim, bias=False)

        self.q_norm: nn.Module = nn.Identity()
        self.k_norm: nn.Module = nn.Identity()
        if norms_heads:
            self.q_norm = nn.RMSNorm(config.head_dim, config.rms_norm_eps)
            self.k_norm = nn.RMSNorm(config.head_dim, config.rms_norm_eps)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        heads = self.qkv_proj(x).unflatten(2, (-1, self._head_dim)).transpose(1, 2)
        q, k, v = heads.split(self._head_counts, dim=1)
        mixed = attend(self.q_norm(q), self.k_norm(k), v)
        return self.o_proj(merge_heads(mixed))


class _FeedForward(nn.Module):
    """A SwiGLU network, with its two input projections packed into one."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.gate_up_proj = nn.Linear(config.hidden_size, 2 * config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up_proj(x).split(self.down_proj.in_features, dim=2)
        return self.down_proj(F.silu(gate) * up)


class Layer(nn.Module):
    """Attention and a feed-forward network.

    Only the codec's layers have a `window`. They scale what they add, and do not norm their heads.
    """

    def __init__(self, config: TransformerConfig, window: int | None) -> None:
        super().__init__()
        dim = config.hidden_size
        self.input_layernorm = nn.RMSNorm(dim, config.rms_norm_eps)
        self.post_attention_layernorm = nn.RMSNorm(dim, config.rms_norm_eps)
        self.self_attn = _Attention(config, norms_heads=not window)
        self.mlp = _FeedForward(config)

        self.self_attn_layer_scale: nn.Module = nn.Identity()
        self.mlp_layer_scale: nn.Module = nn.Identity()
        if window:
            self.self_attn_layer_scale = Scale(dim)
            self.mlp_layer_scale = Scale(dim)
            self.tail_size = 2 * config.num_key_value_heads * config.head_dim * (window - 1)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        x = x + self.self_attn_layer_scale(self.self_attn(self.input_layernorm(x), attend))
        return x + self.mlp_layer_scale(self.mlp(self.post_attention_layernorm(x)))


class Transformer(nn.Module):
    """A stack of layers and a last norm. Its owner runs them, and adds its own tables to it."""

    def __init__(self, config: TransformerConfig, window: int | None = None) -> None:
        super().__init__()
        self.config = config
        layers = [Layer(config, window) for _ in range(config.num_hidden_layers)]
        self.layers: Any = nn.ModuleList(layers)
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def rotary(self, positions: Tensor) -> Rotary:
        return rotary(positions, self.config.head_dim, self.config.rope_theta, halves=True)
