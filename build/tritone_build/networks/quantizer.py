"""Mimi's residual vector quantizer, which Qwen3-TTS's codec also has."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import nest

_MIN_USAGE = 1e-5


@dataclass(frozen=True)
class QuantizerConfig:
    """The sizes of a quantizer."""

    dim: int  # of the vectors that it takes and gives
    code_dim: int  # of the vectors in its codebooks
    codebooks: int
    bins: int  # the codes in each codebook
    has_initialized_flag: bool  # whether the weight file has this tensor, which is never used


class _Codebook(nn.Module):
    """A table of vectors. Training stores each as a sum, and the count that it is divided by."""

    def __init__(self, config: QuantizerConfig) -> None:
        super().__init__()
        if config.has_initialized_flag:
            self._initialized = nn.Parameter(torch.ones(1))
        self.cluster_usage = nn.Parameter(torch.ones(config.bins))
        self.embedding_sum = nn.Parameter(torch.randn(config.bins, config.code_dim))

    def forward(self, codes: Tensor) -> Tensor:
        usage = F.embedding(codes, self.cluster_usage.unsqueeze(1))
        return F.embedding(codes, self.embedding_sum) / usage.clamp(min=_MIN_USAGE)

    def nearest(self, x: Tensor) -> Tensor:
        table = self.embedding_sum / self.cluster_usage.unsqueeze(1).clamp(min=_MIN_USAGE)
        # This leaves out the square of `x`, which is the same for every code.
        distances = table.square().sum(1) - 2 * F.linear(x, table)
        return distances.argmin(-1)


class _ResidualQuantizer(nn.Module):
    """Codebooks of which each encodes what those before it have left."""

    def __init__(self, config: QuantizerConfig, codebooks: int) -> None:
        super().__init__()
        self.input_proj = nn.Conv1d(config.dim, config.code_dim, 1, bias=False)
        self.output_proj = nn.Conv1d(config.code_dim, config.dim, 1, bias=False)
        self._codebooks = [_Codebook(config) for _ in range(codebooks)]
        layers = nn.ModuleList(nest(codebook, "_codebook") for codebook in self._codebooks)
        self.vq = nest(layers, "layers")

    def decode(self, codes: Tensor) -> Tensor:
        """[B, T, Q] to [B, C, T]. The codes may be for fewer codebooks than there are."""
        columns = zip(self._codebooks, codes.unbind(2), strict=False)
        first, *others = [codebook(column) for codebook, column in columns]
        return self.output_proj(sum(others, first).transpose(1, 2))

    def encode(self, x: Tensor) -> list[Tensor]:
        """[B, C, T] to each codebook's codes [B, T]."""
        residual = self.input_proj(x).transpose(1, 2)
        all_codes = []
        for codebook in self._codebooks:
            codes = codebook.nearest(residual)
            residual = residual - codebook(codes)
            all_codes.append(codes)
        return all_codes


class SplitQuantizer(nn.Module):
    """A quantizer whose first codebook stands apart from the rest, with projections of its own."""

    def __init__(self, config: QuantizerConfig) -> None:
        super().__init__()
        self.rvq_first = _ResidualQuantizer(config, 1)
        self.rvq_rest = _ResidualQuantizer(config, config.codebooks - 1)

    def decode(self, codes: Tensor) -> Tensor:
        """[B, T, Q] to [B, C, T]."""
        return self.rvq_first.decode(codes[..., :1]) + self.rvq_rest.decode(codes[..., 1:])

    def encode(self, x: Tensor) -> Tensor:
        """One frame [B, C, 1] to its codes [B, Q]."""
        return torch.cat([*self.rvq_first.encode(x), *self.rvq_rest.encode(x)], 1)
