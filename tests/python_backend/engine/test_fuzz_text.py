"""Whatever a stream's text, it is read to its end or refused with an InvalidError."""

from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.text import conventions, items_of
from tritone import InvalidError
from tritone_backend.text.languages import NAMES
from tritone_backend.text.normalize.english import tables
from tritone_backend.text.words import MAX_WORD_CHARS, Word

# Words in the shapes that the normaliser looks for. A # stands for digits, and a ¤ for a currency.
SHAPES = """
    # # # #,# #.# #.#.# .# -# +# #- #-# #-#-# (#) #/# #/#/# #:# #:#:# #pm #a.m #th #s #½ #%
    ¤ ¤# #¤ ¤#.# ¤#,# ¤#k ¤#-¤# ¤#/mo #km #-ft v# x#y #—# #…# #,#,#th #,#,#,#,#
    www.# #@#.com [#](# #) 2027-#-# 202-555-# US¤#
    *# #x# #^# #" #'#" #e# #/#/mo #-#-day #h# #er #º <# #+ Jan-# #Jan# $x^#$ \\(#/#\\) /a/# #mg/#mL
"""
CURRENCIES = st.sampled_from([*"$€£¥₹", "R$"])
DIGITS = st.one_of(
    st.sampled_from(
        ["0", "00", "000", "1", "01", "12", "31", "71", "100", "1000000", "1" + "0" * 14, "9" * 15]
    ),
    st.text("0123456789", min_size=1, max_size=17),
    st.text("01٣３𝟗²①", min_size=1, max_size=4),
)

WORDS_IN_TABLES = [
    *tables.MONTHS,
    *tables.WEEKDAYS,
    *tables.STATES,
    *tables.COMPASS_POINTS,
    *tables.TIME_ZONES,
    *tables.TITLES,
    *tables.ABBREVIATIONS,
]
OTHER_WORDS = [
    *tables.SYMBOLS,
    *tables.OPERATORS,
    *[
        "km",
        "sq",
        "ft",
        "m²",
        "St",
        "Ave",
        "IV",
        "King",
        "PIN",
        "on",
        "press",
        "USD",
        "Uhr",
        "h",
        "x",
    ],
    *["<think>", "</think>", "<spell>", "</spell>", "<s>", '<prosody rate="slow">', "</prosody>"],
    *[f'<say-as interpret-as="{kind}">' for kind in ("date", "time", "ordinal", "cardinal")],
    *["</say-as>", "$$", "\\[", "\\]", "---", "a:", "田"],
    *["in", "code", "No", "A", "million", "mil", "milhões"],
    *["-", ">", "```", "🎉", "，"],
    *["<turn/>", '<break time="1s"/>', '<break time="٣s"/>', "<break", "<b>"],
]


@st.composite
def shaped_words(draw):
    word = ""
    for char in draw(st.sampled_from(SHAPES.split())):
        if char == "#":
            word += draw(DIGITS)
        elif char == "¤":
            word += draw(CURRENCIES)
        else:
            word += char
    return word


# A choice that is listed several times is drawn more often.
WORDS = st.one_of(
    shaped_words(),
    shaped_words(),
    st.sampled_from(WORDS_IN_TABLES),
    st.sampled_from(OTHER_WORDS),
    st.text(max_size=4),
)
GAPS = st.sampled_from(
    [" "] * 6 + ["", "", ". ", ", ", "\n", "\n- ", ") ", " (", "**", "\u00a0", "\u2028", "。"]
)
TEXTS = st.lists(st.tuples(WORDS, GAPS).map("".join), max_size=8).map("".join)
LANGUAGES = st.sampled_from(["en"] * 8 + ["fr", "de", "es", "pt"] * 2 + [*NAMES, None])
SPOKEN_FORMS = st.one_of(
    st.text(max_size=8),
    st.sampled_from(["x" * 200, " " * 60, "a " * 100, "1,", "\t" * 9 + "a"]),
)


def read(fragments, language, pronunciations, normalize):
    """The words and tags of a text, or the message of its error."""
    try:
        return items_of(fragments, conventions(language, pronunciations, normalise=normalize))
    except InvalidError as error:
        return str(error)


@settings(max_examples=300)
@given(
    text=TEXTS,
    language=LANGUAGES,
    respelled=st.lists(st.tuples(st.integers(0, 7), SPOKEN_FORMS), max_size=2),
    fragment_chars=st.integers(1, 5),
    normalize=st.sampled_from([True] * 5 + [False]),
)
def test_any_text_is_read_to_its_end_the_same_whole_or_in_fragments(
    text, language, respelled, fragment_chars, normalize
):
    written = text.split()
    pronunciations = {}
    if written:
        pronunciations = {written[place % len(written)]: said for place, said in respelled}
    starts = range(0, len(text), fragment_chars)
    fragments = [text[start : start + fragment_chars] for start in starts]

    whole = read([text], language, pronunciations, normalize)
    assert read(fragments, language, pronunciations, normalize) == whole
    if isinstance(whole, str):
        assert "<break" in whole, "only a pause that cannot be made is refused"
        return

    words = [item for item in whole if isinstance(item, Word)]
    for word in words:
        assert text.startswith(word.text, word.offset)
        assert len(word.said) <= MAX_WORD_CHARS
    if not any(opening in text for opening in ("<", "```", "---", "~~~")):
        assert "".join("".join(word.text for word in words).split()) == "".join(written)
