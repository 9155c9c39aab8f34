"""The part of Kokoro that works on phonemes: two encoders, and the durations."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .kokoro_config import KokoroConfig
from .kokoro_layers import NORM_EPSILON, Lstm, Span, StyleAffine, convolve

_ALBERT_EPSILON = 1e-12
_HIDDEN_FROM_ATTENTION = -1e9
_KERNEL = 5
_LEAK = 0.2


class Albert(nn.Module):
    """A transformer that runs one layer many times."""

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        self.passes = config.albert_layers
        self.word_embeddings = nn.Embedding(config.symbols, config.albert_embedding)
        self.position_embeddings = nn.Embedding(config.max_symbols, config.albert_embedding)
        self.token_type_embeddings = nn.Embedding(2, config.albert_embedding)
        self.LayerNorm = nn.LayerNorm(config.albert_embedding, _ALBERT_EPSILON)
        self.embedding_hidden_mapping_in = nn.Linear(config.albert_embedding, config.albert_width)
        self.layer = _AlbertLayer(config)

    def forward(self, symbols: Tensor, span: Span) -> Tensor:
        x = self.word_embeddings(symbols) + self.token_type_embeddings.weight[0]
        x = x + self.position_embeddings(span.positions)
        x = self.embedding_hidden_mapping_in(self.LayerNorm(x))

        key_bias = (1 - span.mask.transpose(1, 2).unsqueeze(1)) * _HIDDEN_FROM_ATTENTION
        for _ in range(self.passes):
            x = self.layer(x, key_bias)
        return x


class _AlbertLayer(nn.Module):
    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        width = config.albert_width
        self.heads = (config.albert_heads, width // config.albert_heads)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.dense = nn.Linear(width, width)
        self.LayerNorm = nn.LayerNorm(width, _ALBERT_EPSILON)

        self.ffn = nn.Linear(width, config.albert_feed_forward)
        self.ffn_output = nn.Linear(config.albert_feed_forward, width)
        self.full_layer_layer_norm = nn.LayerNorm(width, _ALBERT_EPSILON)

    def forward(self, x: Tensor, key_bias: Tensor) -> Tensor:
        q = self.query(x).unflatten(2, self.heads).transpose(1, 2)
        k = self.key(x).unflatten(2, self.heads).permute(0, 2, 3, 1)
        v = self.value(x).unflatten(2, self.heads).transpose(1, 2)

        scores = q @ k * self.heads[1] ** -0.5 + key_bias
        mixed = (scores.softmax(3) @ v).transpose(1, 2).flatten(2)
        x = self.LayerNorm(x + self.dense(mixed))

        expanded = F.gelu(self.ffn(x), approximate="tanh")
        return self.full_layer_layer_norm(x + self.ffn_output(expanded))


class ProsodyEncoder(nn.Module):
    """LSTMs that read ALBERT's output in a style. Durations, pitch and energy follow from them."""

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        self.width = config.width
        self.lstms: Any = nn.ModuleList()
        for _ in range(config.text_layers):
            self.lstms.append(Lstm(config.width + config.style, config.width))
            self.lstms.append(StyleAffine(config.style, config.width))

    def forward(self, x: Tensor, style: Tensor, span: Span) -> Tensor:
        for index in range(0, len(self.lstms), 2):
            x = self.lstms[index](with_style(x, style, span), span)
            gain, offset = self.lstms[index + 1](style)
            x = F.layer_norm(x, [self.width], eps=NORM_EPSILON) * gain + offset
        return x


class ContentEncoder(nn.Module):
    """Convolutions and an LSTM, which tell the decoder what is said."""

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.symbols, config.width)
        self.cnn: Any = nn.ModuleList()
        for _ in range(config.text_layers):
            conv = nn.Conv1d(config.width, config.width, _KERNEL, padding=_KERNEL // 2)
            self.cnn.append(nn.ModuleList([conv, nn.LayerNorm(config.width)]))
        self.lstm = Lstm(config.width, config.width)

    def forward(self, symbols: Tensor, span: Span) -> Tensor:
        x = self.embedding(symbols)
        for conv, norm in self.cnn:
            x = F.leaky_relu(norm(convolve(conv, x * span.mask)), _LEAK)
        return self.lstm(x, span)


def with_style(x: Tensor, style: Tensor, span: Span) -> Tensor:
    """Adds the style to the channels of each position."""
    return torch.cat([x, style.unsqueeze(1) * span.mask], 2)
