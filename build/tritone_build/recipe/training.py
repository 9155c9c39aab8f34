"""The training loop. It resumes from its last save."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from tritone_build.networks.attention import Tensors

from .codec_student import CodecStudent
from .muon import Muon
from .student import Student

_WARM_UP_STEPS = 100  # After these, the learning rate falls in a line to nothing.
_SAVE_EVERY_STEPS = 250

AnyStudent = Student | CodecStudent

PeakRates = dict[Optimizer, float]
"""Each optimizer, with its highest learning rate."""


def train(student: AnyStudent, batch_for: Callable[[int], Tensors], steps: int, save: Path) -> None:
    """`batch_for` is given the step's number."""
    optimizers = _optimizers(student)
    steps_done = _resume(save, student, optimizers) if save.exists() else 0
    losses_on = torch.compile(student)
    loss_weights = torch.tensor([weight for _, weight in student.loss_weights])

    recent_losses = []
    started_at = time.monotonic()
    for step in range(steps_done + 1, steps + 1):
        losses = losses_on(batch_for(step))
        student.zero_grad()
        (losses @ loss_weights).backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)

        share_of_peak = min(step / _WARM_UP_STEPS, 1 - step / steps)
        for optimizer, peak_rate in optimizers.items():
            optimizer.param_groups[0]["lr"] = peak_rate * share_of_peak
            optimizer.step()

        recent_losses.append(losses.detach())
        if step % _SAVE_EVERY_STEPS == 0 or step == steps:
            _report(f"{step}/{steps}", student, recent_losses, time.monotonic() - started_at)
            _save(save, step, student, optimizers)
            recent_losses = []
            started_at = time.monotonic()


def _optimizers(student: AnyStudent) -> PeakRates:
    """Muon trains the matrices inside the layers, and AdamW all else."""
    matrices = []
    others = []
    for name, parameter in student.named_parameters():
        if ".layers." in name and parameter.ndim == 2:
            matrices.append(parameter)
        elif parameter.requires_grad:
            others.append(parameter)

    muon = Muon(matrices, weight_decay=0.03, bfloat16=student.in_bfloat16)
    adam = AdamW(others, lr=0, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    return {muon: 0.005, adam: 0.003}


def _report(progress: str, student: AnyStudent, losses: list[Tensor], elapsed_s: float) -> None:
    means = torch.stack(losses).mean(0).tolist()
    named = zip(student.loss_weights, means, strict=True)
    figures = ", ".join(f"{name} {mean:.4f}" for (name, _), mean in named)
    print(f"{progress}: {figures}, {elapsed_s / len(losses):.2f} s a step", flush=True)


def _save(path: Path, step: int, student: AnyStudent, optimizers: PeakRates) -> None:
    optimizer_states = [optimizer.state_dict() for optimizer in optimizers]
    unfinished = path.with_suffix(".part")
    torch.save((step, student.state_dict(), optimizer_states), unfinished)
    unfinished.replace(path)


def _resume(path: Path, student: AnyStudent, optimizers: PeakRates) -> int:
    """Loads what `_save` wrote, and returns how many steps had been done."""
    step, weights, optimizer_states = torch.load(path)
    student.load_state_dict(weights)
    for optimizer, state in zip(optimizers, optimizer_states, strict=True):
        optimizer.load_state_dict(state)
    return step
