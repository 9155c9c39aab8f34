"""Rules for times of day."""

import re

from tritone_backend.text.normalize.numbers import spell
from tritone_backend.text.normalize.rules import Context, any_of, rule

from .tables import TIME_ZONES, WEEKDAYS

_HALF = r"(?P<half>[aApP])\.?[mM]"
_TIME = re.compile(r".*\d:\d\d|.*\d[ap]\.?m|[ap]\.?m|noon|midnight", re.IGNORECASE)


def follows_time(context: Context) -> bool:
    """Whether the word before is a time, or the end of a range of them."""
    return bool(_TIME.fullmatch(context.previous))


@rule(
    r"(?P<hour>[01]?\d|2[0-4])"
    r"(?:(?P<mark>[:.])(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?|(?=[aApP]))"
    rf"(?:{_HALF})?"
)
def time_of_day(match: re.Match[str], context: Context) -> str | None:
    """As in "14:05", "9:30:15", "5.30 pm" and "3pm". An hour needs its minutes, or its half."""
    minutes = match["minutes"]
    seconds = match["seconds"]
    half = match["half"]
    if match["mark"] == "." and not half and not _is_am_or_pm(context.adjacent_word()):
        return None

    words = [spell(match["hour"])]
    if minutes == "00":
        if not half and not _is_am_or_pm(context.adjacent_word()):
            on_a_clock_face = 1 <= int(match["hour"]) <= 12
            words.append("o'clock" if on_a_clock_face else "hundred")
    elif minutes:
        if minutes.startswith("0"):
            words.append("oh")
        words.append(spell(minutes))

    if seconds and seconds != "00":
        unit = "second" if seconds == "01" else "seconds"
        words.append(f"and {spell(seconds)} {unit}")

    if half:
        words.append(_say_half(half, match[0], context))
    return " ".join(words)


@rule(_HALF)
def am_or_pm(match: re.Match[str], context: Context) -> str | None:
    """As in "9:30 a.m.". With no number before it, "am" is the verb."""
    if not context.follows_number:
        return None
    return _say_half(match["half"], match[0], context)


@rule(any_of(TIME_ZONES))
def time_zone(match: re.Match[str], context: Context) -> str | None:
    """As in "6pm ET"."""
    return TIME_ZONES[match[0]] if follows_time(context) else None


def _say_half(letter: str, written: str, context: Context) -> str:
    # A full stop after "a.m" may be its own, but one after "am" is not.
    if written.lower().endswith(".m") and context.has_full_stop:
        following = context.ahead.glance().core
        if following in TIME_ZONES or following.lower() in WEEKDAYS:
            context.drop_stop()
        else:
            context.drop_stop_unless_sentence_ends()
    return f"{letter.upper()} M"


def _is_am_or_pm(word: str) -> bool:
    return bool(re.fullmatch(_HALF, word))
