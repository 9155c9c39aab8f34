"""A passage's words as Kokoro's phonemes.

They come from eSpeak. Kokoro was trained on a spelling of its own, which has one symbol for each
diphthong and affricate.
"""

import re
from collections.abc import Sequence

from tritone_backend.text.phonemes import Pronouncer, closing_punctuation, spoken_words
from tritone_backend.text.words import Word

from .accents import Accent


def _table(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split())


_EVERY_LANGUAGE = _table("aɪ=I aʊ=W eɪ=A ɔɪ=Y oʊ=O əʊ=Q tʃ=ʧ dʒ=ʤ -=")
_ENGLISH = _table("ɚ=əɹ r=ɹ x=k ç=k ɬ=l ʲ= ʔn̩=tᵊn ʔˌn̩=tᵊn n̩=ᵊn ʔ=t ɾ=T")
_SPELLINGS = {
    "en-us": _EVERY_LANGUAGE | _ENGLISH | _table("ɜːɹ=ɜɹ ɜː=ɜɹ ɪə=iə o=ɔ ː="),
    "en": _EVERY_LANGUAGE | _ENGLISH | _table("eə=ɛː iə=ɪə"),
    "it": _EVERY_LANGUAGE | _table("ts=ʦ dz=ʣ ss=S"),
}
_SYLLABIC_L = re.compile(r"(?<![ˈˌ])əl(?=[zd]?\b)")


def pronounce(words: Sequence[Word], accent: Accent) -> list[str]:
    """The phonemes of each word, with its closing punctuation. A word may have none."""
    if accent.language == "en":
        spoken = [_SYLLABIC_L.sub("ᵊl", each) for each in _in_english(words, accent.espeak_voice)]
    else:
        spoken = _by_clause(words, accent.espeak_voice)

    spelling = _SPELLINGS.get(accent.espeak_voice, _EVERY_LANGUAGE)
    longest_first = sorted(spelling, key=len, reverse=True)
    pattern = re.compile("|".join(longest_first))
    return [pattern.sub(lambda found: spelling[found[0]], each) for each in spoken]


def _in_english(words: Sequence[Word], espeak_voice: str) -> list[str]:
    """English has rules for the words that are spelled alike, which read one word at a time."""
    pronouncer = Pronouncer(espeak_voice)
    spoken: list[list[str]] = []
    last_spoken: list[str] = []

    for word in words:
        spoken.append([])
        for pronounced in pronouncer.add_word(word):
            if pronounced.revised:
                last_spoken[-1] = pronounced.revised
            if pronounced.spoken:
                last_spoken = spoken[-1]
                last_spoken.extend(pronounced.spoken)
    return [" ".join(parts) for parts in spoken]


def _by_clause(words: Sequence[Word], espeak_voice: str) -> list[str]:
    """eSpeak needs a whole clause to join its words, as in the French "les amis"."""
    spoken = []
    clause = []
    for number, word in enumerate(words, 1):
        clause.append(word)
        punctuation = closing_punctuation(word.said)
        if punctuation or number == len(words):
            spoken += _one_clause(clause, espeak_voice)
            spoken[-1] += punctuation
            clause = []
    return spoken


def _one_clause(words: Sequence[Word], espeak_voice: str) -> list[str]:
    """Reading each word alone shows how many of the clause's spoken words are its own."""
    texts = [word.said if word.spoken else "" for word in words]
    alone = [spoken_words(text, espeak_voice) for text in texts]
    joined = list(spoken_words(" ".join(texts), espeak_voice))
    lines_up = len(joined) == sum(map(len, alone))

    spoken = []
    for word, own in zip(words, alone, strict=True):
        in_clause = joined[: len(own)] if lines_up else own
        del joined[: len(own)]
        spoken.append(word.phonemes.strip() or " ".join(in_clause))
    return spoken
