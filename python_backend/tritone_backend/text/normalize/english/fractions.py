"""Rules for two numbers with a slash between them: fractions, scores and readings."""

import re
import unicodedata

from tritone_backend.text.normalize.numbers import spell, spell_number, spell_ordinal
from tritone_backend.text.normalize.rules import Context, rule, word_set

_DENOMINATORS = {2: "half", 4: "quarter"}  # The others are ordinals.
_USUAL_DENOMINATORS = (2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 32, 64)
_SCALES = (5, 10, 20, 25, 50, 100)

_SCORE_CUES = word_set("rated rating rate score scored scores grade got pain")
_COUNTED_IN_ORDER = word_set("page step question part slide item attempt")
_PRESSURE_CUES = word_set("pressure bp")
_SAID_AS_A_PAIR = word_set("24/7 50/50 20/20 60/40 70/30 80/20 9/11")


def _say_fraction(numerator: int, denominator: int, follows_whole: bool) -> str:
    name = _DENOMINATORS.get(denominator) or spell_ordinal(denominator)
    if numerator > 1:
        said = f"{spell(numerator)} {name}s"
    elif follows_whole:
        said = f"an {name}" if name.startswith("e") else f"a {name}"
    else:
        said = f"one {name}"
    return f"and {said}" if follows_whole else said


@rule(r"(?P<whole>\d{0,9})(?P<fraction>[¼-¾⅐-⅞])")
def fraction_character(match: re.Match[str], context: Context) -> str:
    """As in "½" and "2½"."""
    numerator, denominator = unicodedata.normalize("NFKD", match["fraction"]).split("⁄")
    follows_whole = bool(match["whole"]) or context.previous.isdecimal()
    said = _say_fraction(int(numerator), int(denominator), follows_whole)
    return f"{spell(match['whole'])} {said}" if match["whole"] else said


@rule(
    r"(?:(?P<whole>\d{1,3})-)?(?P<top>\d{1,6}(?:\.\d{1,3})?)/(?P<bottom>\d{1,6})"
    r"(?P<ending>(?i:rd|th|nd)s?)?"
)
def slashed_pair(match: re.Match[str], context: Context) -> str | None:
    """As in "1 1/2", "5/32", "85/100", "4.5/5" and "120/80"."""
    top = match["top"]
    bottom = int(match["bottom"])
    is_proper = top.isdecimal() and 0 < int(top) < bottom
    is_usual = is_proper and (bottom in _USUAL_DENOMINATORS or bool(match["ending"]))

    if match["whole"]:
        if not is_usual:
            return None
        return f"{spell(match['whole'])} {_say_fraction(int(top), bottom, follows_whole=True)}"

    is_a_score = float(top) <= bottom and context.comes_after(_SCORE_CUES)
    if match[0] in _SAID_AS_A_PAIR and not is_a_score:
        return f"{spell(top)} {spell(bottom)}"

    joiner = joiner_for(float(top), bottom, context)
    if joiner == "over" and is_usual:
        said = _say_fraction(int(top), bottom, context.previous.isdecimal())
    else:
        said = f"{spell_number(top)} {joiner} {spell(bottom)}"

    if is_usual and context.parts.closing.startswith('"') and not context.in_quotes:
        context.closing_said = '"'
        said += " inch"
    return said


def joiner_for(top: float, bottom: float, context: Context) -> str:
    """The words that stand for the slash, if the two numbers are not said as a fraction."""
    if context.comes_after(_PRESSURE_CUES) or top > bottom:
        return "over"
    if _COUNTED_IN_ORDER.intersection(context.earlier_words()[:2]):
        return "of"
    if context.comes_after(_SCORE_CUES) or not top.is_integer() or top in (0, bottom):
        return "out of"
    if bottom == 5:
        return "out of" if context.adjacent_word() == "stars" else "over"
    return "out of" if bottom in _SCALES else "over"
