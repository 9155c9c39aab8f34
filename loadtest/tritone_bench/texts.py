"""The texts that the benchmarks speak."""

from pathlib import Path

from tritone_loadtest.prompts import PARAGRAPH, SENTENCES

# These three lists judge the built-in voice, so nothing in its recipe is tuned on them.
UNSEEN_SENTENCES = Path(__file__).with_name("unseen_sentences.txt").read_text("utf-8").splitlines()

_REPLIES = (
    "Yes. No. Stop Okay. Sure. Thanks. Sorry. Hello. Goodbye. Wait "
    "Correct. Done. Maybe. Please. Great! Exactly. Ready? Never. Good. Today."
)
ONE_WORD_REPLIES = _REPLIES.split()

_NAMES = (
    "ANNA BAKER CLARK DAVID EMMA FOX GRACE HUGH IVAN JONES "
    "KAREN LOPEZ MARIA NGUYEN OSCAR PATEL QUINN SMITH WALSH YOUNG"
)
SPELLED_NAMES = [" ".join(name) + "." for name in _NAMES.split()]

# Each of these is one sentence, in which the normaliser has nothing to change.
ONE_TO_30_WORDS = (
    Path(__file__).with_name("texts_of_each_length.txt").read_text("utf-8").splitlines()
)

SENTENCES_OF_60_TO_100_CHARS = [text for text in SENTENCES if 60 <= len(text) <= 100]

# Each of these is one sentence, and takes about four seconds to say.
SENTENCES_OF_10_TO_16_WORDS = [
    text for text in SENTENCES if 10 <= len(text.split()) <= 16 and ". " not in text
]


def text_of_length(chars: int) -> str:
    """A text of about that many characters, which ends after a whole word.

    Texts of all lengths start alike, so that their first sounds are alike.
    """
    repeats = 1 + chars // len(PARAGRAPH)
    text = " ".join([PARAGRAPH, *SENTENCES] * repeats)

    spaces = [index for index, letter in enumerate(text) if letter == " "]
    end = min(spaces, key=lambda index: abs(index + 1 - chars))
    return text[:end].rstrip(",.?!") + "."
