"""How a written word is said in German."""

import re

from . import amounts
from .locales import LOCALES
from .numbers import Form, spell
from .rules import Context, Rulebook, rule


@rule(r"[0-9]{1,2}")
def possible_ordinal(match: re.Match[str], context: Context) -> str | None:
    """Leaves "3. Mai" as it is written, as the model knows better which ending it takes."""
    if context.parts.closing == "." and context.next_word():
        return match[0]
    return None


@rule(r"1[1-9][0-9]{2}")
def year(match: re.Match[str], context: Context) -> str | None:
    if context.adjacent_word() in LOCALES["de"].currencies:
        return None
    return spell(match[0], "de", Form.YEAR)


RULEBOOK = Rulebook("de", [possible_ordinal, year, *amounts.RULES])
