"""DSM's word machine lays words out on the two text streams, as Kyutai's own does."""

from typing import NamedTuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tritone_backend.families.dsm.word_machine import Pacing, WordMachine

TEXT_CARD = 99
# The ids are written out here, so that a change to the product's constants shows.
NOTHING = -1
NEW_WORD = 0
PAD = 3

words = st.lists(st.integers(4, 98), min_size=1, max_size=5)


class Step(NamedTuple):
    """The ids on the two text streams at one step."""

    main: int
    second: int


def machine_with(entries):
    machine = WordMachine(Pacing(text_card=TEXT_CARD))
    machine.waiting.extend(entries)
    return machine


def take_steps(machine, count, wants_word):
    steps = []
    for _ in range(count):
        second, main = divmod(machine.output(wants_word), TEXT_CARD + 1)
        machine.advance(wants_word)
        steps.append(Step(main, second - 1))
    return steps


def test_a_model_that_always_wants_a_word_is_held_back_by_tokens_and_padding():
    machine = machine_with([[10, 11], [20], [30, 31]])

    assert take_steps(machine, 12, wants_word=True) == [
        Step(PAD, NOTHING),
        Step(PAD, NOTHING),
        Step(10, NEW_WORD),
        Step(11, 30),
        Step(PAD, 31),
        Step(20, NEW_WORD),
        Step(PAD, NOTHING),
        Step(30, NEW_WORD),
        Step(31, NOTHING),
        Step(PAD, NOTHING),
        Step(PAD, NEW_WORD),
        Step(PAD, NOTHING),
    ]
    assert machine.ended


def test_a_model_that_never_wants_a_word_is_forced_on():
    machine = machine_with([[10], [20]])

    steps = take_steps(machine, 12, wants_word=False)

    word_starts = [index for index, step in enumerate(steps) if step.second == NEW_WORD]
    assert word_starts == [2, 11]
    assert not machine.ended


@given(st.lists(words, max_size=8), st.integers(0))
def test_scripted_decisions_lay_words_out_as_moshi_does(moshi, entries, seed):
    from moshi.models.tts import Entry, StateMachine, TokenIds

    moshi_entries = [Entry(tokens, "", padding=len(tokens)) for tokens in entries]
    theirs = StateMachine(TokenIds(TEXT_CARD + 1), second_stream_ahead=2, max_padding=8)
    their_state = theirs.new_state(moshi_entries)
    ours = machine_with(entries)

    random = np.random.default_rng(seed)
    eagerness = random.random()
    for step in range(120):
        wants_word = random.random() < eagerness
        expected = theirs.process(step, their_state, NEW_WORD if wants_word else PAD)

        assert ours.outputs() == (ours.output(False), ours.output(True))
        text = ours.output(wants_word)
        took_entry = ours.advance(wants_word) is not None

        assert (text, took_entry) == expected
        assert ours.ended == (their_state.end_step is not None)
    assert ours.ended
