"""How the built-in voice is fed: a word's sound depends on the next, and openings are shared."""

import pytest
from sentencepiece import SentencePieceProcessor

from helpers.rig import Rig
from tritone_backend.families.dsm.word_machine import WordMachine
from tritone_backend.runtimes import pooled

# The model decides what follows a first word of one token. After a longer one, it has no say.
OPENINGS = ["I can help.", "The end is near.", "Tomorrow is fine.", "The man is here.", "No."]


@pytest.mark.parametrize(
    ("text", "phonemes"),
    [
        ("I read it yesterday.", "aɪ ɹˈɛd ɪt jˈɛstədˌeɪ."),
        ("Close the end.", "klˈəʊz ðɪʲ ˈɛnd."),
        ("A B", "ˈeɪ bˈiː"),
    ],
)
def test_the_model_reads_each_word_as_the_next_one_decides(rig, monkeypatch, text, phonemes):
    started = []
    start_word = WordMachine._start_word

    def note_and_start(machine, tokens):
        started.append(tokens)
        start_word(machine, tokens)

    monkeypatch.setattr(WordMachine, "_start_word", note_and_start)
    caller = rig.open()
    for word in text.split():
        caller.write(word + " ")
        rig.run()
    caller.write("", end=True)
    rig.run()

    pieces = SentencePieceProcessor(str(rig.bundle.folder / "tokenizer.model"))
    assert started == pieces.encode(phonemes.split())


def test_a_text_that_opens_as_an_earlier_one_makes_a_frame_in_its_first_call(bundle, alone):
    rig = Rig(bundle)
    for text in OPENINGS:
        rig.say(text)
    rig.calls.clear()

    for text in OPENINGS:
        assert rig.say(text).frames == alone(bundle, text).frames
    assert not rig.calls["temporal"]


def test_an_opening_that_the_stage_has_dropped_is_read_again(bundle, alone, monkeypatch):
    monkeypatch.setitem(pooled.KEPT_ROWS, "temporal", 0.2)  # It holds two openings.
    forgotten = []

    def note_forgotten(arrays, outputs):
        forgotten.extend(outputs.get("forgotten", []))
        return outputs

    rig = Rig(bundle, faults={"frame": note_forgotten})
    for text in OPENINGS * 2:
        assert rig.say(text).frames == alone(bundle, text).frames
    assert any(forgotten)
