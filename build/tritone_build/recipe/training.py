"""The training loop. It resumes from its last save."""

import time
from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from .examples import Examples
from .student import Student

_ROWS, _STEPS = 6, 128
_LOSS_WEIGHTS = torch.tensor([0.7, 0.5, 0.7])
_WARM_UP = 100  # steps; after them the rate falls in a line to nothing


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum. torch's own works in bfloat16, which is slow on most CPUs."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for p in group["params"]:
            momentum = self.state[p].setdefault("momentum", torch.zeros_like(p)).lerp_(p.grad, 0.05)
            tall = p.shape[0] > p.shape[1]
            x = p.grad.lerp(momentum, 0.95)
            x = (x.T if tall else x) / (x.norm() + 1e-7)
            for _ in range(4):
                gram = x @ x.T
                x = torch.addmm(
                    x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
                )
            p.mul_(1 - group["lr"] * group["weight_decay"])
            p.add_(x.T if tall else x, alpha=-group["lr"] * max(1, p.shape[0] / p.shape[1]) ** 0.5)


def train(student: Student, examples: Examples, steps: int, save: Path) -> None:
    inner = {
        name: p for name, p in student.named_parameters() if ".layers." in name and p.ndim == 2
    }
    rest = [p for name, p in student.named_parameters() if name not in inner]
    optimizers = {
        Muon(inner.values(), 0, weight_decay=0.03): 0.005,
        torch.optim.AdamW(rest, 0, betas=(0.9, 0.98), weight_decay=0.01, fused=True): 0.003,
    }
    done = 0
    if save.exists():
        done, weights, states = torch.load(save)
        student.load_state_dict(weights)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)

    recent, started = [], time.monotonic()
    for step in range(done + 1, steps + 1):
        losses = student(examples.batch(_ROWS, _STEPS, seed=step))
        student.zero_grad()
        (losses @ _LOSS_WEIGHTS).backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)
        for optimizer, peak in optimizers.items():
            optimizer.param_groups[0]["lr"] = peak * min(step / _WARM_UP, 1 - step / steps)
            optimizer.step()
        recent.append(losses.detach())
        if step % 100 == 0 or step == steps:
            sound, words, labels = torch.stack(recent).mean(0).tolist()
            pace = (time.monotonic() - started) / len(recent)
            print(
                f"{step}/{steps}: sound {sound:.3f}, words {words:.3f}, labels {labels:.3f}, {pace:.2f} s a step"
            )
            torch.save(
                (step, student.state_dict(), [o.state_dict() for o in optimizers]),
                save.with_suffix(".part"),
            )
            save.with_suffix(".part").replace(save)
            recent, started = [], time.monotonic()
