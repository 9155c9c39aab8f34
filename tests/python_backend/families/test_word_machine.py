from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tritone_backend.families.dsm.family import DsmDriver
from tritone_backend.families.dsm.word_machine import Pacing, WordMachine
from tritone_backend.options import Options
from tritone_backend.text.words import Words
from tritone_backend.voices.store import Voices


def lay_out(words, decisions, **pacing):
    machine, streams = WordMachine(Pacing(text_card=99, **pacing)), []
    machine.waiting.extend(words)
    for decision in decisions:
        second, main = divmod(machine.output(decision == "w"), 100)
        machine.advance(decision == "w")
        streams.append((main, second - 1))
    return streams, machine


def test_an_eager_model_is_held_back_by_tokens_and_padding():
    streams, machine = lay_out([[10, 11], [20], [30, 31]], "w" * 12)
    pad = (3, -1)
    assert streams == [
        pad,
        pad,
        (10, 0),
        (11, 30),
        (3, 31),
        (20, 0),
        pad,
        (30, 0),
        (31, -1),
        pad,
        (3, 0),
        pad,
    ]
    assert machine.ended


def test_a_lazy_model_is_forced_on():
    streams, machine = lay_out([[10], [20]], "p" * 12)
    assert [step for step, (_, second) in enumerate(streams) if second == 0] == [2, 11]
    assert not machine.ended


@given(
    st.lists(st.lists(st.integers(4, 98), min_size=1, max_size=5) | st.integers(0, 12), max_size=8),
    st.integers(0),
)
def test_scripted_decisions_lay_words_and_pauses_out_as_moshi_does(moshi, entries, seed):
    from moshi.models.tts import Entry, StateMachine, TokenIds

    chance = np.random.default_rng(seed)
    theirs, eagerness = (
        StateMachine(TokenIds(100), second_stream_ahead=2, max_padding=8),
        chance.random(),
    )
    state = theirs.new_state(
        [Entry([], "", e) if isinstance(e, int) else Entry(e, "", len(e)) for e in entries]
    )
    ours = WordMachine(Pacing(text_card=99))
    ours.waiting.extend(entries)
    for step in range(120):
        word = chance.random() < eagerness
        found = ours.output(word), ours.advance(word) is not None
        assert found == theirs.process(step, state, 0 if word else 3)
        assert ours.ended == (state.end_step is not None)
    assert ours.ended


def test_codebooks_with_an_acoustic_delay_are_fed_and_regrouped_as_kyutai_does(bundle):
    settings = bundle.config["tts_config"] | {"final_padding": 4}
    family = DsmDriver(
        Voices(
            replace(bundle, config=bundle.config | {"delays": [0, 0, 2, 2], "tts_config": settings})
        )
    )
    take, words = family.begin(Options("default"), np.random.default_rng(0)), Words(0)
    words.append("the")
    words.closed = True
    take.read(words)
    fed = []
    while take.call():  # a word on step 0 and the end on step 5; a code tells the step that made it
        fed.append(take.feed.pending.pop()[1].tolist())
        take.advance(
            take.step == 5, np.full(3, take.step) if take.call().stage == "frame" else None
        )
    start = 1024
    assert fed[:4] == [[start] * 3, [-1, start, start], [-1, start, start], [-1] * 3]
    assert fed[4:9] == [[-1] * 3, [4, -1, -1], [5, -1, -1], [6] * 3, [7] * 3]
    assert np.array(take.frames).tolist() == [[4 + f, 6 + f, 6 + f] for f in range(5 + 2)]
