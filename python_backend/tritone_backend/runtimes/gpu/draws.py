"""Judges the codes that a depth stage drew, under teacher forcing.

Half precision may break a near tie the other way, and all later codes then differ too. So the
float32 network is made to take the stage's codes, and each is judged against that network's logits.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Draw:
    """One codebook's draw for each row: what the float32 network saw, and what was drawn."""

    logits: Tensor
    temperature: Tensor
    uniform: Tensor  # the random number that was given for the draw
    top_logits: Tensor  # of the codes that can be drawn, the largest first
    drawn_logit: Tensor  # of the code that the stage drew
    reference_logit: Tensor  # of the code that the float32 network would draw

    def uniform_error(self) -> Tensor:
        """How far the random number is from one that would have drawn this code, from 0 to 1."""
        probabilities = (self.top_logits / self.temperature).softmax(1)
        low = (probabilities * (self.top_logits > self.drawn_logit)).sum(1, keepdim=True)
        high = (probabilities * (self.top_logits >= self.drawn_logit)).sum(1, keepdim=True)
        return (self.uniform - self.uniform.clamp(low, high)).abs()

    def logit_error(self) -> Tensor:
        """How far this code's logit is from that of float32's own draw, from 0 to about 1."""
        spread = self.top_logits[:, :1] - self.top_logits[:, -1:]
        return (self.drawn_logit - self.reference_logit).abs() / spread

    def error(self) -> Tensor:
        """A code is nearly right if either its random number or its logit is."""
        return self.uniform_error().fmin(self.logit_error())


@contextmanager
def teacher_forced(network: Any, codes: Tensor, judge: Callable[[Draw], None]) -> Iterator[None]:
    """Makes the network take these codes, [rows, codebooks], and shows `judge` each draw."""
    own_sample = network.sample
    codebooks = iter(codes.split(1, dim=1))

    def forced_sample(logits: Tensor, temperature: Tensor, top_k: int, uniform: Tensor) -> Tensor:
        vocabulary = logits.shape[1]
        code = next(codebooks).clamp(0, vocabulary - 1)
        reference_code = own_sample(logits, temperature, top_k, uniform)
        draw = Draw(
            logits=logits,
            temperature=temperature,
            uniform=uniform,
            top_logits=logits.topk(min(top_k, vocabulary)).values,
            drawn_logit=logits.gather(1, code),
            reference_logit=logits.gather(1, reference_code),
        )
        judge(draw)
        return code

    network.sample = forced_sample
    try:
        yield
    finally:
        network.sample = own_sample
