"""The Muon optimizer. torch's own always works in bfloat16, which is slow on many CPUs."""

from collections.abc import Iterable

import torch
from torch import Tensor

_NEWTON_SCHULZ_ROUNDS = 4


class Muon(torch.optim.Optimizer):
    """Gradient descent on matrices, with Nesterov momentum that is orthogonalised."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, bfloat16: bool) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = torch.bfloat16 if bfloat16 else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            momentum.lerp_(matrix.grad, 0.05)
            direction = _orthogonalised(matrix.grad.lerp(momentum, 0.95).to(self._dtype))

            rows, columns = matrix.shape
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.add_(direction, alpha=-group["lr"] * max(1, rows / columns) ** 0.5)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Brings every singular value near 1. It works on the wide form, whose products are smaller."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (matrix.norm() + 1e-7)

    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x.T if is_tall else x
