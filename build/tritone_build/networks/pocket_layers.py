"""The transformer layer that Pocket TTS's backbone and its codec both have."""

from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend, merge_heads, split_heads
from .layers import Scale


class _Attention(nn.Module):
    """Multi-head attention."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.in_proj = nn.Linear(dim, 3 * dim, bias=False)
        self.out_proj = nn.Linear(dim, dim, bias=False)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        q, k, v = split_heads(self.in_proj(x), 3 * self.heads).split(self.heads, dim=1)
        return self.out_proj(merge_heads(attend(q, k, v)))


class Layer(nn.Module):
    """Attention and a feed-forward network.

    Only the codec's layers have a `window`. They also scale what they add.
    """

    def __init__(self, dim: int, heads: int, feedforward: int, window: int | None = None) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(dim)
        self.norm2 = nn.LayerNorm(dim)
        self.self_attn = _Attention(dim, heads)
        self.linear1 = nn.Linear(dim, feedforward, bias=False)
        self.linear2 = nn.Linear(feedforward, dim, bias=False)

        self.layer_scale_1: nn.Module = nn.Identity()
        self.layer_scale_2: nn.Module = nn.Identity()
        if window:
            self.layer_scale_1 = Scale(dim)
            self.layer_scale_2 = Scale(dim)
            self.tail_size = 2 * dim * (window - 1)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        x = x + self.layer_scale_1(self.self_attn(self.norm1(x), attend))

        widened = F.gelu(self.linear1(self.norm2(x)), approximate="tanh")
        return x + self.layer_scale_2(self.linear2(widened))
