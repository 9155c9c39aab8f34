"""The rulebook of each language that has one, by the language's code."""

from . import amounts, english, german
from .rules import Rulebook

RULEBOOKS = {
    "de": german.RULEBOOK,
    "en": english.RULEBOOK,
    "es": Rulebook("es", amounts.RULES),
    "fr": Rulebook("fr", amounts.RULES),
    "pt": Rulebook("pt", amounts.RULES),
}
