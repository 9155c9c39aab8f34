"""Turns the phonemes of a `<phoneme>` tag into the form that eSpeak writes."""

import re

_ARPABET = dict(
    pair.split("=")
    for pair in """
    AA=ɑ AE=æ AH=ʌ AO=ɔ AW=aʊ AY=aɪ EH=ɛ ER=ɝ EY=eɪ IH=ɪ IY=i OW=oʊ OY=ɔɪ UH=ʊ UW=u
    B=b CH=tʃ D=d DH=ð F=f G=ɡ HH=h JH=dʒ K=k L=l M=m N=n NG=ŋ P=p R=ɹ S=s SH=ʃ T=t TH=θ
    V=v W=w Y=j Z=z ZH=ʒ
    """.split()
)
_UNSTRESSED = {"AH0": "ə", "ER0": "ɚ"}
_STRESS_MARKS = {"1": "ˈ", "2": "ˌ"}

_OTHER_SPELLINGS = str.maketrans(
    {"r": "ɹ", "g": "ɡ", "ʧ": "tʃ", "ʤ": "dʒ", "ɝ": "ɜː", "ɫ": "l", "'": "ˈ", ":": "ː"}
    | dict.fromkeys("./[]\u0361\u035c")  # syllable breaks, delimiters and ties
)
_VOWELS = "aeiouæɐɑɒɔəɚɛɜɪʊʌ"
# A dictionary marks stress before the syllable, and eSpeak before its vowel.
_STRESSED_ONSET = re.compile(f"(?P<mark>[ˈˌ])(?P<consonants>[^{_VOWELS} ]+)")
_LONG_VOWEL = re.compile("([ˈˌ]i|[uɑ]|ɔ(?!ɪ))(?!ː)")


def as_espeak_writes(phonemes: str, alphabet: str) -> str | None:
    """It is None for an alphabet that is not known, or phonemes that are not of it."""
    if alphabet == "cmu-arpabet":
        symbols = phonemes.upper().split()
        if not all(symbol.rstrip("012") in _ARPABET for symbol in symbols):
            return None
        phonemes = "".join(map(_from_arpabet, symbols))
    elif alphabet != "ipa":
        return None

    phonemes = phonemes.translate(_OTHER_SPELLINGS)
    phonemes = _STRESSED_ONSET.sub(r"\g<consonants>\g<mark>", phonemes)
    return _LONG_VOWEL.sub(r"\1ː", phonemes)


def _from_arpabet(symbol: str) -> str:
    if symbol in _UNSTRESSED:
        return _UNSTRESSED[symbol]
    return _STRESS_MARKS.get(symbol[-1], "") + _ARPABET[symbol.rstrip("012")]
