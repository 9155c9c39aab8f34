"""Sentences to train on, from Debian's `wordnet-base` and `fortunes` packages."""

import random
import re
import string
from pathlib import Path

WORDNET = Path("/usr/share/wordnet")
FORTUNES = Path("/usr/share/games/fortunes")

_PLAIN_SENTENCE = re.compile(r"[A-Za-z][A-Za-z ,;'-]{3,170}[.?!]")
_QUOTED = re.compile(r'"([^"\n]+)"')
_ATTRIBUTION = re.compile(r"(?m)^\s+--.*$")
_BETWEEN_SENTENCES = re.compile(r"(?<=[a-z][.?!]) ")
_BETWEEN_FORTUNES = "\n%\n"

# Repeats make a choice likelier.
_AFTER_A_WORD = ["", "", "", ","]
_ENDINGS = "....?!"
_DIGIT_COUNTS = [1, 1, 2, 2, 3, 4, 6]


def sentences(seed: int = 0) -> list[str]:
    """Prose, mixed with made-up texts, in a random order."""
    if not (WORDNET.is_dir() and FORTUNES.is_dir()):
        raise SystemExit("The recipe needs its texts: apt-get install wordnet-base fortunes")

    candidates = {*_wordnet_examples(), *_fortune_sentences()}
    prose = sorted(text for text in candidates if _PLAIN_SENTENCE.fullmatch(text))

    rng = random.Random(seed)
    texts = list(prose)
    for text in _made_up_texts(prose, rng):
        texts.append(text.rstrip(",") + rng.choice(_ENDINGS))
    rng.shuffle(texts)
    return texts


def _made_up_texts(prose: list[str], rng: random.Random) -> list[str]:
    """What prose is short of: lone words, rare words, numbers and spelled letters."""
    running_words = re.findall(r"[a-z']+", " ".join(prose).lower())
    vocabulary = sorted(set(running_words))  # A rare word is as likely here as a common one.
    numbers = [str(rng.randrange(10 ** rng.choice(_DIGIT_COUNTS))) for _ in range(5000)]
    letters = list(string.ascii_uppercase)

    def phrase(words: list[str], max_words: int) -> str:
        chosen = rng.choices(words, k=rng.randint(1, max_words))
        return " ".join(word + rng.choice(_AFTER_A_WORD) for word in chosen)

    texts = [rng.choice(vocabulary) for _ in range(2500)]
    texts += [rng.choice(running_words) for _ in range(2500)]
    texts += [phrase(vocabulary, 7) for _ in range(3000)]
    texts += [f"{phrase(running_words, 2)} {phrase(numbers, 3)}" for _ in range(1200)]
    texts += [phrase(letters, 7) for _ in range(600)]
    texts += [" ".join(rng.choice(vocabulary).upper().replace("'", "")) for _ in range(600)]
    return texts


def _wordnet_examples() -> list[str]:
    text = "".join(path.read_text("latin-1") for path in sorted(WORDNET.glob("data.*")))

    examples = []
    for quoted in _QUOTED.findall(text):
        example = quoted.strip()
        if not example.endswith((".", "?", "!")):
            example += "."
        examples.append(example)
    return examples


def _fortune_sentences() -> list[str]:
    files = [path.read_text("latin-1") for path in sorted(FORTUNES.glob("*.u8"))]
    text = _ATTRIBUTION.sub("", _BETWEEN_FORTUNES.join(files))
    text = text.replace('"', "")

    found = []
    for fortune in text.split(_BETWEEN_FORTUNES):
        one_line = " ".join(fortune.split())
        found += _BETWEEN_SENTENCES.split(one_line)
    return found
