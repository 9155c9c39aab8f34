"""The built-in voice says its text's phonemes, whatever its model draws."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.rig import Rig
from tritone_backend.families.dsm.config import DsmConfig
from tritone_backend.families.dsm.prompter import PhonemeCodes, Prompter

# Each label has two codes, of which the second is its commonest.
LABELS = [" ", " _", "a", "a_", "b", "b_", "c", "c_", ","]
CODES = PhonemeCodes([(label, 2, 2 * index + 1) for index, label in enumerate(LABELS)])


def frame_of(labels):
    """Reads "a A -" as the phoneme a, the passage after it, and a space."""
    names = [{"-": " "}.get(name, name) for name in labels.split()]
    return np.array([2 * LABELS.index(n.lower() + "_" * n.isupper()) for n in names])


def sounds_in(frames, codes):
    labels = [codes.label_of[code] for code in np.ravel(frames)]
    return [label for label, _ in groupby(labels) if label[0] not in " ,.?!^$"]


def prompter_for(*words):
    prompter = Prompter(CODES)
    for word in words:
        prompter.add_word(word, frame=0)
    return prompter


def test_a_right_frame_is_left_as_it_is():
    frame = frame_of("- a a A - b B")
    assert prompter_for("a,", "b").correct(frame).tolist() == frame.tolist()


@pytest.mark.parametrize(
    ("drawn", "given_out"),
    [
        ("a A c c C", "a A b b B"),
        ("a A - - -", "a A b b b"),
    ],
)
def test_a_wrong_label_becomes_the_right_one_for_as_long(drawn, given_out):
    expected = frame_of(given_out)
    expected[2:] += 1
    assert prompter_for("ab").correct(frame_of(drawn)).tolist() == expected.tolist()


def test_a_pause_lasts_only_until_the_next_word_is_late():
    prompter = prompter_for("ab")
    pause = frame_of("- - - - - - -")

    assert sounds_in(prompter.correct(pause), CODES) == []
    assert sounds_in(prompter.correct(pause), CODES)[0] == "a"


def test_a_word_that_starts_too_early_is_held_in_a_pause():
    prompter = Prompter(CODES)
    prompter.add_word("ab", frame=3)
    word = frame_of("a a A A b B B")

    assert [sounds_in(prompter.correct(word), CODES) for _ in range(3)] == [
        [],
        [],
        ["a", "a_", "b", "b_"],
    ]


def test_a_sound_is_not_held_for_ever():
    prompter = prompter_for("ab")
    prompter.add_word("c", frame=100)

    frames = [prompter.correct(frame_of("a a a a a a a")) for _ in range(3)]

    assert sounds_in(frames, CODES) == ["a", "a_"]


@pytest.mark.parametrize(
    ("text", "seed"),
    [
        ("The package should arrive before the end of the week.", 6),
        ("Do you want the window seat or the one near the door?", 8),
    ],
)
def test_a_model_that_loses_its_place_leaves_no_long_gap(bundle, text, seed):
    """With these seeds, the model starts a word two frames before it has asked for it."""
    speech = Rig(bundle).say(text, seed=seed).speech

    assert np.diff([word.start_s for word in speech.words]).max() < 1.1


@pytest.mark.parametrize(("word", "frames"), [("a", 2), ("a,", 6)])
def test_a_long_pause_asks_for_the_next_word_and_later_after_punctuation(word, frames):
    prompter = prompter_for(word)
    prompter.correct(frame_of("a a a a a a A"))

    for _ in range(frames - 1):
        assert not prompter.has_paused_too_long
        prompter.correct(frame_of("- - - - - - -"))
    assert prompter.has_paused_too_long


@given(
    st.lists(st.text("abc", min_size=1, max_size=4), max_size=4),
    st.lists(st.integers(0, 17), min_size=7, max_size=70),
)
def test_any_draws_give_every_phoneme_once_and_in_order(words, draws):
    prompter = prompter_for(*words)
    prompter.end_frame = 0
    drawn = np.resize(draws, (40, 7))

    frames = [prompter.correct(frame) for frame in drawn]

    assert sounds_in(frames, CODES) == CODES.labels("".join(words))
    assert not prompter.has_more


@pytest.mark.parametrize("temperature", [0, 0.35, 2])
def test_the_built_in_voice_says_every_phoneme_at_any_temperature(bundle, temperature):
    caller = Rig(bundle).say("The garden is closed, said the technician.", temperature=temperature)

    codes = DsmConfig.parse(bundle.config).phoneme_codes
    phonemes = "ðə ɡˈɑːdən ɪz klˈəʊzd sˈɛd ðə tɛknˈɪʃən"
    assert sounds_in(caller.frames, codes) == codes.labels(phonemes)
    assert caller.ending == "complete"
