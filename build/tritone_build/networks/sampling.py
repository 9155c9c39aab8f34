"""Draws codes inside a graph. The random numbers are inputs, so a graph stays a pure function."""

import torch
from torch import Tensor

from .attention import Tensors

MIN_TEMPERATURE = 1e-8  # A temperature of 0 is raised to this, which makes sampling greedy.


def sample(logits: Tensor, temperature: Tensor, top_k: int, uniform: Tensor) -> Tensor:
    """Draws ids [B, 1] by inverting the cumulative distribution at `uniform` [B, 1]."""
    values, ids = logits.float().topk(min(top_k, int(logits.shape[-1])))
    cumulative = (values / temperature).softmax(-1).cumsum(-1)
    rank = (cumulative[:, :-1] < uniform).long().sum(-1, keepdim=True)
    return ids.gather(1, rank)


def frame_outputs(codes: list[Tensor], logits: list[Tensor]) -> Tensors:
    """A depth transformer's outputs, from each pass's codes and logits.

    Sampling turns NaN into a code like any other, so `logit_sum` is there to show it.
    """
    all_logits = torch.cat(logits, 1)
    return {
        "codes": torch.cat(codes, 1),
        "logits": all_logits,
        "logit_sum": all_logits.flatten(1).sum(1, keepdim=True),
    }
