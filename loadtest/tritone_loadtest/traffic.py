"""Plans who asks for what, and when.

The plan follows from the seed alone, so a slow server meets the same traffic as a fast one.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

KINDS = ("sentences", "llm", "conversation")

_TURNS = 3
_SENTENCES_PER_TURN = 3
_SPOKEN_CHARS_PER_S = 16
_BARGE_IN_SHARE = 0.5
_BARGE_IN_RANGE_S = (0.5, 3.0)
_LISTENERS_TURN_RANGE_S = (1.0, 3.0)


@dataclass(frozen=True)
class Plan:
    """One request that is to be made.

    Attributes:
        due_s: When it is to be sent, from the start of the run.
        paced: Whether the text comes a word at a time.
        barge_in_s: The listener cancels it this long after it was due.
    """

    due_s: float
    text: str
    seed: int
    paced: bool = False
    barge_in_s: float | None = None


def calls(
    kind: str, texts: Sequence[str], rate: float, seconds: float, seed: str
) -> Iterator[list[Plan]]:
    """Each caller's requests. Callers arrive by a Poisson process, at `rate` requests a second."""
    chance = random.Random(seed)
    requests_per_caller = _TURNS if kind == "conversation" else 1

    due_s = 0.0
    while True:
        due_s += chance.expovariate(rate / requests_per_caller)
        if due_s >= seconds:
            return

        if kind == "conversation":
            yield [plan for plan in _conversation(due_s, texts, chance) if plan.due_s < seconds]
        else:
            text = chance.choice(texts)
            yield [Plan(due_s, text, seed=chance.getrandbits(32), paced=kind == "llm")]


def _conversation(due_s: float, texts: Sequence[str], chance: random.Random) -> Iterator[Plan]:
    """An agent's replies. After each one, the listener speaks for a while."""
    for _ in range(_TURNS):
        text = " ".join(chance.choices(texts, k=_SENTENCES_PER_TURN))
        barge_in_s = None
        if chance.random() < _BARGE_IN_SHARE:
            barge_in_s = chance.uniform(*_BARGE_IN_RANGE_S)
        yield Plan(due_s, text, seed=chance.getrandbits(32), paced=True, barge_in_s=barge_in_s)

        listening_s = barge_in_s or len(text) / _SPOKEN_CHARS_PER_S
        due_s += listening_s + chance.uniform(*_LISTENERS_TURN_RANGE_S)
