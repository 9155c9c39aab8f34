"""Rules for numbers and letters that name something and count nothing: codes, versions, labels."""

import re

from tritone_backend.text.common_words import COMMON_WORDS
from tritone_backend.text.normalize.numbers import spell, spell_digits, spell_number, spell_ordinal
from tritone_backend.text.normalize.rules import Context, rule, word_set

from .quantities import FIGURE
from .tables import SYMBOLS
from .units import find_unit

_MAX_AMOUNT_DIGITS = 6  # A longer number with no separators is taken for a code.

# After one of the first kind, even two digits are a code. The second kind needs three.
_ALWAYS_BEFORE_A_CODE = word_set(
    "pin code passcode password otp cvv cvc zip postcode extension ext digits ssn pnr token"
)
_OFTEN_BEFORE_A_CODE = word_set(
    """
    id number # no account acct order confirmation reference ref booking reservation locator
    tracking ticket case claim policy invoice card visa mastercard amex routing serial member
    prescription rx flight room rm suite port dial call text enter
    """
)
_CUES = _ALWAYS_BEFORE_A_CODE | _OFTEN_BEFORE_A_CODE

# These can stand between a cue and its code, as in "your PIN has been set to 4821".
_LINKS = word_set("is was are will be has been now set reset changed to reads as still again")
_ONLY_JUST_BEFORE = word_set("call text enter no")
_ENDS_OR_STARTS = word_set("ending ends end starting starts beginning begins")
_PERIODS = word_set("year quarter period season decade term lease contract subscription warranty")
_COUNTED = word_set(
    """
    dollars euros pounds cents percent people times points miles units items days weeks months
    years hours minutes seconds characters digits thousand million billion
    """
)

# A run of a mixed code is an ordinal, a number, letters or one other character.
_RUN = re.compile(rf"\d+(?:st|nd|rd|th)\b|{FIGURE}|[^\W\d_]+(?:'s)?|.")
_ORDINAL = re.compile(r"(?P<figure>\d{1,15})(?:st|nd|rd|th)")
_DIGITS_OR_LETTERS = re.compile(r"\d+|[A-Za-z]+")
_GROUP = re.compile(r"\d{3,5}")
_MIN_GROUPS = 3
_MAX_GROUPS = 6


def spell_figures(digits: str) -> str:
    """Says the digits in a code: one or two as a number, and more of them one by one."""
    if len(digits) <= 2 and not digits.startswith("0"):
        return spell(digits)
    return spell_digits(digits)


def _cue(context: Context) -> str:
    """The word that introduces this one, past any linking words and earlier groups of digits."""
    earlier = context.earlier_words()
    while earlier and (earlier[0] in _LINKS or earlier[0].isdigit() or earlier[0] == "-"):
        is_link = earlier.pop(0) in _LINKS
        if is_link and _ONLY_JUST_BEFORE.intersection(earlier[:1]):
            return ""

    if earlier[1:2] == ["flight"] and len(earlier[0]) == 2:  # That is the airline's code.
        return "flight"

    if _introduces_part_of_a_code(earlier):
        return "digits"
    return earlier[0] if earlier else ""


def _introduces_part_of_a_code(earlier: list[str]) -> bool:
    """As "ending in" and "the card that ends with" do, but not "the offer ends in"."""
    has_preposition = earlier[:1] in (["in"], ["with"])
    verb, *subject = (earlier[1:] if has_preposition else earlier) or [""]
    if verb not in _ENDS_OR_STARTS or _PERIODS.intersection(subject):
        return False
    return verb == "ending" or (has_preposition and bool(_CUES.intersection(subject)))


def follows_code_cue(context: Context) -> bool:
    return _cue(context) in _CUES


def _counts_something(digits: str, cue: str, context: Context) -> bool:
    following = context.adjacent_word()
    if following in _COUNTED or find_unit(following, spaced=True):
        return True

    is_plural = following.endswith("s") and following not in COMMON_WORDS
    is_a_likely_count = len(digits) <= 3 or digits.endswith("00")
    return is_plural and is_a_likely_count and cue not in _ALWAYS_BEFORE_A_CODE


@rule(r"\d{2,}")
def digit_string(match: re.Match[str], context: Context) -> str | None:
    """As in "your PIN is 4821", "ending in 1984" and "20270109"."""
    digits = match[0]
    if len(digits) > _MAX_AMOUNT_DIGITS:
        return spell_digits(digits)

    cue = _cue(context)
    is_code = cue in _ALWAYS_BEFORE_A_CODE or (cue in _OFTEN_BEFORE_A_CODE and len(digits) > 2)
    if not is_code or _counts_something(digits, cue, context):
        return None

    has_another_group = context.adjacent_word().isdigit()
    said = spell_digits(digits)
    return f"{said}," if has_another_group and not context.parts.opening else said


@rule(r"(?:…|\.\.\.|[•xX]{2,}-?)+(?P<digits>\d{2,6})")
def masked_number(match: re.Match[str], context: Context) -> str:
    """As in "…4821" and "xxxx-4821"."""
    said = spell_digits(match["digits"])
    is_introduced = _ENDS_OR_STARTS.intersection(context.earlier_words()[:2])
    return said if is_introduced else f"ending in {said}"


@rule(r"\d{3,4}")
def digit_groups(match: re.Match[str], context: Context) -> str | None:
    """As in "4111 1111 1111 1111" and "202 555 0147"."""
    groups = [match[0]]
    while len(groups) < _MAX_GROUPS and _GROUP.fullmatch(context.adjacent_word()):
        groups.append(context.take_word())
    if len(groups) < _MIN_GROUPS:
        return None
    return ", ".join(spell_digits(group) for group in groups)


@rule(r"[A-Za-z](?:-[A-Za-z])+")
def spelled_word(match: re.Match[str], context: Context) -> str:
    """As in "B-A-K-E-R". The commas keep its letters apart."""
    if match[0].upper() == "A-Z":
        return "A to Z"
    return ", ".join(match[0].upper().split("-"))


@rule("[A-Z]{5,8}")
def letter_code(match: re.Match[str], context: Context) -> str | None:
    """As in "your confirmation is QXZRTP". One that can be pronounced is left so."""
    has_no_syllables = re.search("[^AEIOUY]{4}", match[0])
    if has_no_syllables and follows_code_cue(context):
        return ", ".join(match[0])
    return None


@rule(r"(?P<prefix>[vV]?)(?P<numbers>\d+(?:\.\d+)+)")
def version(match: re.Match[str], context: Context) -> str:
    """As in "v1.2" and "3.11.4". Four numbers are an IP address."""
    numbers = match["numbers"].split(".")
    joiner = " dot " if len(numbers) == 4 and not match["prefix"] else " point "
    said = joiner.join(spell_figures(number) for number in numbers)
    return f"version {said}" if match["prefix"] else said


@rule(r"#(?P<code>[A-Z]*-?\d[\w-]*)")
def hash_number(match: re.Match[str], context: Context) -> str:
    """As in "#5" and "order #A-4821"."""
    code = match["code"]
    said = spell_figures(code) if code.isdecimal() else _spell_code(code, is_surely_a_code=True)
    return said if context.previous.lower() in ("number", "no") else f"number {said}"


@rule(r"40(?P<digit>[13])\(?(?P<letter>[kbKB])")
def retirement_plan(match: re.Match[str], context: Context) -> str:
    """As in "401(k)"."""
    if "(" in match[0]:
        context.closing_said = ")"
    return f"four oh {spell(match['digit'])} {match['letter'].upper()}"


@rule(r".*[0-9].*")
def mixed_code(match: re.Match[str], context: Context) -> str:
    """Any other word that has a digit, such as "AB-123X", "COVID-19" or "3rd-party"."""
    has_many_runs = len(_DIGITS_OR_LETTERS.findall(match[0])) > 2
    return _spell_code(match[0], has_many_runs or _cue(context) in _ALWAYS_BEFORE_A_CODE)


def _spell_code(code: str, is_surely_a_code: bool) -> str:
    words = []
    for run in _RUN.findall(code):
        said = _spell_run(run, is_surely_a_code)
        if said:
            words.append(said)
    return " ".join(words)


def _spell_run(run: str, is_surely_a_code: bool) -> str:
    ordinal = _ORDINAL.fullmatch(run)
    if ordinal:
        return spell_ordinal(ordinal["figure"])
    if run.isdecimal():
        return spell_digits(run) if is_surely_a_code else spell_figures(run)
    if run[0].isdecimal():
        return spell_number(run) or spell_digits(run)
    if not run[0].isalpha():
        return "slash" if run == "/" else SYMBOLS.get(run, "")

    if len(run) > 2 and run.lower() in COMMON_WORDS:
        return run.lower()
    is_short = len(run) <= (4 if is_surely_a_code else 3)
    has_no_vowel = run.isascii() and not re.search("[aeiouy']", run.lower())
    is_letters = len(run) <= 2 and run.lower() not in COMMON_WORDS
    said_as_letters = len(run) == 1 or is_letters or has_no_vowel or (is_short and run.isupper())
    return " ".join(run.upper()) if said_as_letters else run
