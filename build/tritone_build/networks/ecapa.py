"""Qwen3-TTS's speaker encoder, an ECAPA-TDNN: from a whole clip's log-mel to one vector."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors
from .layers import nest

_PUBLISHED = {  # its config.json leaves these out
    "mel_dim": 128,
    "enc_channels": [512, 512, 512, 512, 1536],
    "enc_kernel_sizes": [5, 3, 3, 3, 1],
    "enc_dilations": [1, 2, 3, 4, 1],
    "enc_attention_channels": 128,
    "enc_res2net_scale": 8,
    "enc_se_channels": 128,
}


class _Delay(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(
            inputs, outputs, kernel, 1, kernel // 2 * dilation, dilation, padding_mode="reflect"
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.conv(x))


class _Block(nn.Module):
    def __init__(self, width: int, kernel: int, dilation: int, groups: int, squeezed: int) -> None:
        super().__init__()
        self.part, self.tdnn1, self.tdnn2 = (
            width // groups,
            _Delay(width, width),
            _Delay(width, width),
        )
        parts = (_Delay(self.part, self.part, kernel, dilation) for _ in range(groups - 1))
        self.res2net_block = nest(nn.ModuleList(parts), "blocks")
        self.se_block = nn.ModuleDict(
            {"conv1": nn.Conv1d(width, squeezed, 1), "conv2": nn.Conv1d(squeezed, width, 1)}
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.tdnn1(x).split(self.part, dim=1))
        for i, block in enumerate(self.res2net_block["blocks"], 1):
            parts[i] = block(parts[i] + parts[i - 1] if i > 1 else parts[i])
        y = self.tdnn2(torch.cat(parts, 1))
        return (
            x
            + y
            * self.se_block["conv2"](
                F.relu(self.se_block["conv1"](y.mean(2, keepdim=True)))
            ).sigmoid()
        )


class Ecapa(nn.Module):
    open_ended = ("mel",)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        c: dict[str, Any] = _PUBLISHED | config["speaker_encoder_config"]
        first, *middle, last = zip(
            c["enc_channels"], c["enc_kernel_sizes"], c["enc_dilations"], strict=True
        )
        blocks = (_Block(*shape, c["enc_res2net_scale"], c["enc_se_channels"]) for shape in middle)
        self.bins, width, narrow = c["mel_dim"], last[0], c["enc_attention_channels"]
        self.blocks, self.mfa = (
            nn.ModuleList([_Delay(self.bins, *first), *blocks]),
            _Delay(width, *last),
        )
        self.asp = nn.ModuleDict(
            {"tdnn": _Delay(3 * width, narrow), "conv": nn.Conv1d(narrow, width, 1)}
        )
        self.fc = nn.Conv1d(2 * width, c["enc_dim"], 1)

    def state(self, rows: int) -> Tensors:
        return {}

    def example(self, method: str, rows: int) -> Tensors:
        return {"mel": torch.zeros(rows, 20, self.bins)}

    def encode(self, t: Tensors) -> Tensors:
        """`mel` [B, T, bins] to `speaker` [B, width]."""
        outputs = [t["mel"].transpose(1, 2)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        x = self.mfa(torch.cat(outputs[2:], 1))
        even = torch.zeros_like(x)
        context = torch.cat([x, *(moment + even for moment in _moments(x, even))], 1)
        scores = self.asp["conv"](self.asp["tdnn"](context).tanh())
        return {"speaker": self.fc(torch.cat(_moments(x, scores), 1)).squeeze(2)}


def _moments(x: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation over time, weighted by the softmax of `scores`."""
    weights = scores.softmax(2)
    mean = (weights * x).sum(2, keepdim=True)
    return mean, (weights * (x - mean).square()).sum(2, keepdim=True).clamp(min=1e-12).sqrt()
