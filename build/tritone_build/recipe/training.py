"""The training loop. It resumes from its last save."""

import time
from pathlib import Path

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from .examples import Examples
from .muon import Muon
from .student import Student

_BATCH_ROWS = 6
_ROW_STEPS = 128
_LOSS_WEIGHTS = torch.tensor([0.7, 0.5, 0.7])  # of sound, word decisions and labels
_WARM_UP_STEPS = 100  # After these, the learning rate falls in a line to nothing.
_SAVE_EVERY_STEPS = 100

PeakRates = dict[Optimizer, float]
"""Each optimizer, with its highest learning rate."""


def train(student: Student, examples: Examples, steps: int, save: Path) -> None:
    optimizers = _optimizers(student)
    steps_done = _resume(save, student, optimizers) if save.exists() else 0

    recent_losses = []
    started_at = time.monotonic()
    for step in range(steps_done + 1, steps + 1):
        losses = student(examples.batch(_BATCH_ROWS, _ROW_STEPS, seed=step))
        student.zero_grad()
        (losses @ _LOSS_WEIGHTS).backward()
        torch.nn.utils.clip_grad_norm_(student.parameters(), 1.0)

        share_of_peak = min(step / _WARM_UP_STEPS, 1 - step / steps)
        for optimizer, peak_rate in optimizers.items():
            optimizer.param_groups[0]["lr"] = peak_rate * share_of_peak
            optimizer.step()

        recent_losses.append(losses.detach())
        if step % _SAVE_EVERY_STEPS == 0 or step == steps:
            _report(f"{step}/{steps}", recent_losses, time.monotonic() - started_at)
            _save(save, step, student, optimizers)
            recent_losses = []
            started_at = time.monotonic()


def _optimizers(student: Student) -> PeakRates:
    """Muon trains the matrices inside the transformers' layers, and AdamW all else."""
    matrices = []
    others = []
    for name, parameter in student.named_parameters():
        if ".layers." in name and parameter.ndim == 2:
            matrices.append(parameter)
        else:
            others.append(parameter)

    muon = Muon(matrices, lr=0, weight_decay=0.03)
    adam = AdamW(others, lr=0, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    return {muon: 0.005, adam: 0.003}


def _report(progress: str, losses: list[Tensor], elapsed_s: float) -> None:
    sound, words, labels = torch.stack(losses).mean(0).tolist()
    step_s = elapsed_s / len(losses)
    print(
        f"{progress}: sound {sound:.3f}, words {words:.3f}, labels {labels:.3f}, "
        f"{step_s:.2f} s a step"
    )


def _save(path: Path, step: int, student: Student, optimizers: PeakRates) -> None:
    optimizer_states = [optimizer.state_dict() for optimizer in optimizers]
    unfinished = path.with_suffix(".part")
    torch.save((step, student.state_dict(), optimizer_states), unfinished)
    unfinished.replace(path)


def _resume(path: Path, student: Student, optimizers: PeakRates) -> int:
    """Loads what `_save` wrote, and returns how many steps had been done."""
    step, weights, optimizer_states = torch.load(path)
    student.load_state_dict(weights)
    for optimizer, state in zip(optimizers, optimizer_states, strict=True):
        optimizer.load_state_dict(state)
    return step
