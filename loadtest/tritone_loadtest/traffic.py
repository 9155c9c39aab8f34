"""Who asks for what, and when. It follows from the seed alone, so a slow server meets the same as a fast one."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

KINDS = "sentences", "llm", "conversation"
_TURNS, _SENTENCES_A_TURN = 3, 3
_CHARS_A_SECOND = 16  # of speech: when a listener would have heard a reply out
_BARGE_IN_SHARE, _BARGE_IN_S, _LISTENERS_TURN_S = 0.5, (0.5, 3.0), (1.0, 3.0)


@dataclass(frozen=True)
class Plan:
    due_s: float
    text: str
    seed: int
    paced: bool = False  # the text comes a word at a time
    barge_in_s: float | None = None  # the listener cancels this long after it was due


def calls(
    kind: str, texts: Sequence[str], rate: float, seconds: float, seed: str
) -> Iterator[list[Plan]]:
    """Poisson arrivals of callers, each with its requests, which come to `rate` a second."""
    chance, now = random.Random(seed), 0.0
    while (
        now := now + chance.expovariate(rate / (_TURNS if kind == "conversation" else 1))
    ) < seconds:
        if kind == "conversation":
            yield [plan for plan in _conversation(now, texts, chance) if plan.due_s < seconds]
        else:
            yield [Plan(now, chance.choice(texts), chance.getrandbits(32), paced=kind == "llm")]


def _conversation(now: float, texts: Sequence[str], chance: random.Random) -> Iterator[Plan]:
    for _ in range(_TURNS):
        text = " ".join(chance.choices(texts, k=_SENTENCES_A_TURN))
        barge_in_s = chance.uniform(*_BARGE_IN_S) if chance.random() < _BARGE_IN_SHARE else None
        yield Plan(now, text, chance.getrandbits(32), True, barge_in_s)
        now += (barge_in_s or len(text) / _CHARS_A_SECOND) + chance.uniform(*_LISTENERS_TURN_S)
