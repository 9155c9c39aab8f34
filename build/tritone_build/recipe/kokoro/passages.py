"""Random passages in each of Kokoro's languages."""

import random
from functools import cache

from babel import Locale

from tritone_build.recipe import corpus

_ENDINGS = [".", ".", ".", ".", ",", ",", "?", "!", ""]
_COMMA_SHARE = 0.05


def passage(language: str, lengths: list[int], chance: random.Random) -> str:
    """It has at most as many words as one of `lengths`."""
    count = chance.choice(lengths)
    if language == "en":
        words = chance.choice(_english()).split()[:count]
    else:
        words = chance.choices(_vocabulary(language), k=count)
        words = [word + "," * (chance.random() < _COMMA_SHARE) for word in words]
    return " ".join(words).rstrip(".,;?!") + chance.choice(_ENDINGS)


@cache
def _english() -> list[str]:
    return corpus.sentences()


@cache
def _vocabulary(language: str) -> list[str]:
    """The words of CLDR's names for things. They make no sense, but they have the right sounds."""
    locale = Locale(language)
    names = [*locale.territories.values(), *locale.currencies.values(), *locale.scripts.values()]
    return [word for name in names for word in name.split() if not set(word) & set("().")]
