"""Whatever the options or the text, there is a result or an InvalidError."""

import json
from dataclasses import fields

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from helpers.rig import Rig
from tritone import InvalidError
from tritone_backend.options import Options, parse_json
from tritone_backend.text.languages import NAMES
from tritone_backend.text.normalize import english_words
from tritone_backend.text.normalize.spoken import SpokenWords, by_core
from tritone_backend.text.words import MAX_WORD_CHARS, Word

ANY_TEXT = st.text(st.characters() | st.sampled_from("\ud800\0/.a "), max_size=6)
EDGES = [
    0,
    -1,
    2,
    4,
    10,
    0.25,
    5e-324,
    1e-40,
    1e308,
    2**63,
    2**64,
    10**400,
    "",
    "x" * 300,
    "../default",
]
ANY_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT | st.sampled_from(EDGES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=4,
)
VALID = {
    "voice": st.just("default"),
    "seed": st.integers(0, 2**64 - 1),
    "temperature": st.floats(0, 2),
    "max_hold_ms": st.floats(0, 3_600_000),
    "flush_mid_sentence": st.booleans(),
    "language": st.sampled_from([*NAMES, "auto", "", "pt_BR", "French"]),
    "normalize": st.booleans(),
    "pronunciations": st.dictionaries(st.sampled_from(["hi", "HI!", "**"]), st.text(max_size=4)),
    "speed": st.floats(0.25, 4),
}
OPTIONS = st.builds(
    lambda valid, other: json.dumps(valid | other).encode(),
    st.fixed_dictionaries({}, optional=VALID),
    st.dictionaries(
        st.sampled_from([*(field.name for field in fields(Options)), "\ud800"]),
        ANY_VALUE,
        max_size=2,
    ),
)

# Words in the shapes that the rules look for. A # becomes a run of digits, and a ¤ a currency's sign.
SHAPES = "# # # #,# #.# #.#.# .# -# +# #- #-# #-#-# (#) #/# #/#/# #:# #:#:# #pm #a.m #th #s #½ #% ¤ ¤# #¤ ¤#.# ¤#,# ¤#k"
SHAPES += " ¤#-¤# ¤#/mo #km #-ft v# x#y #—# #…# #,#,#th #,#,#,#,# www.# #@#.com [#](# #) 2027-#-# 202-555-# US¤#"
TABLES = [
    *english_words.MONTHS,
    *english_words.UNITS,
    *english_words.TITLES,
    *english_words.ABBREVIATIONS,
]
OTHERS = [
    *english_words.SYMBOLS,
    "in",
    "code",
    "No",
    "A",
    "million",
    "mil",
    "milhões",
    "-",
    ">",
    "```",
    "🎉",
    "，",
]
TAGS = ["<turn/>", '<break time="1s"/>', '<break time="٣s"/>', "<break", "<b>"]
DIGITS = st.sampled_from(
    ["0", "00", "000", "1", "01", "12", "31", "71", "100", "1000000", "1" + "0" * 14, "9" * 15]
)
DIGITS |= st.text("0123456789", min_size=1, max_size=17) | st.text(
    "01٣３𝟗²①", min_size=1, max_size=4
)


@st.composite
def shaped(draw):
    parts = {"#": DIGITS, "¤": st.sampled_from([*"$€£¥₹", "R$"])}
    return "".join(
        draw(parts[char]) if char in parts else char
        for char in draw(st.sampled_from(SHAPES.split()))
    )


WORDS = st.one_of(
    shaped(), shaped(), st.sampled_from(TABLES), st.sampled_from(OTHERS + TAGS), st.text(max_size=4)
)
GAPS = st.sampled_from(
    [*" " * 6, "", "", ". ", ", ", "\n", "\n- ", ") ", " (", "**", "\u00a0", "\u2028", "。"]
)
TEXTS = st.lists(st.tuples(WORDS, GAPS).map("".join), max_size=8).map("".join)
LANGUAGES = st.sampled_from([*["en"] * 8, *["fr", "de", "es", "pt"] * 2, *NAMES, None])
SAID = st.text(max_size=8) | st.sampled_from(
    ["x" * 200, " " * 60, "a " * 100, "1,", "\t" * 9 + "a"]
)


@pytest.fixture(scope="module")
def rig(bundle):
    return Rig(bundle, slots=1)


@settings(max_examples=120)
@given(
    OPTIONS
    | OPTIONS
    | st.binary(max_size=12)
    | ANY_VALUE.map(lambda value: json.dumps(value).encode())
)
@example(b"[" * 16_000)
@example(b'{"seed": ' + b"9" * 5000 + b"}")
@example(b'{"temperature": 5e-324, "speed": 0.25}')
@example('{"speed": NaN}'.encode("utf-16"))
def test_any_options_are_refused_with_a_cause_or_spoken_with(rig, data):
    try:
        caller = rig.open(**parse_json(data))
    except InvalidError as error:
        assert any(
            cause in str(error)
            for cause in ("OPTIONS", "option", "pronunciation", *vars(Options()))
        )
        assert str(error).encode()  # it must go on the wire
    else:
        caller.write("Hi", end=True)
        rig.run()
        assert caller.ending in ("complete", "runaway")
    assert rig.engine.free_slots == 1


def read(fragments, language, pronunciations, normalise, tags):
    """The items, or the message of the error."""
    words, found = SpokenWords(0, language, by_core(pronunciations), normalise), []
    try:
        for fragment in [*fragments, None]:
            words.append(fragment or "")
            words.closed = fragment is None
            while not words.exhausted and (item := words.pop(tags)) is not None:
                found.append(item)
    except InvalidError as error:
        return str(error)
    assert words.exhausted, "its stream would wait for ever"
    return found


@settings(max_examples=300)
@given(
    TEXTS,
    LANGUAGES,
    st.lists(st.tuples(st.integers(0, 7), SAID), max_size=2),
    st.integers(0, 5),
    st.booleans(),
)
def test_any_text_is_read_to_its_end_the_same_whole_or_in_fragments(
    text, language, own, size, tags
):
    written = text.split()
    rules = (
        language,
        {written[i % len(written)]: said for i, said in own if written},
        size > 0,
        tags,
    )
    found, size = read([text], *rules), size or 1
    assert read([text[i : i + size] for i in range(0, len(text), size)], *rules) == found
    if isinstance(found, str):
        assert "<break" in found
        return
    words = [item for item in found if isinstance(item, Word)]
    assert all(
        text.startswith(word.text, word.offset) and len(word.said) <= MAX_WORD_CHARS
        for word in words
    )
    assert "<" in text or "".join(word.text for word in words) == "".join(written)
