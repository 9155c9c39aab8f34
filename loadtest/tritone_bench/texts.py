"""The texts that the benchmarks speak."""

from tritone_loadtest.prompts import PARAGRAPH, SENTENCES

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
