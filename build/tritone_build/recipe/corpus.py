"""Sentences to train on, from Debian's `wordnet-base` and `fortunes` packages."""

import random
import re
import string
from pathlib import Path

WORDNET = Path("/usr/share/wordnet")
FORTUNES = Path("/usr/share/games/fortunes")
_PLAIN = re.compile(r"[A-Za-z][A-Za-z ,;'-]{3,170}[.?!]")


def sentences(seed: int = 0) -> list[str]:
    """Prose, then what prose is short of: lone words, rare words, numbers and spelled letters."""
    if not (WORDNET.is_dir() and FORTUNES.is_dir()):
        raise SystemExit("The recipe needs its texts: apt-get install wordnet-base fortunes")
    rng = random.Random(seed)
    prose = sorted({s for s in (*_wordnet_examples(), *_fortunes()) if _PLAIN.fullmatch(s)})
    running = re.findall(r"[a-z']+", " ".join(prose).lower())
    common = sorted(set(running))

    def some(words: list[str], most: int) -> str:
        return " ".join(
            w + rng.choice(["", "", "", ","]) for w in rng.choices(words, k=rng.randint(1, most))
        )

    numbers = [str(rng.randrange(10 ** rng.choice([1, 1, 2, 2, 3, 4, 6]))) for _ in range(5000)]
    extra = [
        *(rng.choice(common) for _ in range(2500)),
        *(rng.choice(running) for _ in range(1500)),
        *(some(common, 7) for _ in range(3000)),
        *(f"{some(running, 2)} {some(numbers, 3)}" for _ in range(1200)),
        *(some(list(string.ascii_uppercase), 5) for _ in range(400)),
    ]
    texts = prose + [text.rstrip(",") + rng.choice("....?!") for text in extra]
    rng.shuffle(texts)
    return texts


def _wordnet_examples() -> list[str]:
    text = "".join(path.read_text("latin-1") for path in sorted(WORDNET.glob("data.*")))
    examples = (example.strip() for example in re.findall(r'"([^"\n]+)"', text))
    return [e if e.endswith((".", "?", "!")) else e + "." for e in examples]


def _fortunes() -> list[str]:
    text = "\n%\n".join(path.read_text("latin-1") for path in sorted(FORTUNES.glob("*.u8")))
    text = re.sub(r"(?m)^\s+--.*$", "", text).replace('"', "")  # attributions
    fortunes = (" ".join(fortune.split()) for fortune in text.split("\n%\n"))
    return [s for fortune in fortunes for s in re.split(r"(?<=[a-z][.?!]) ", fortune)]
