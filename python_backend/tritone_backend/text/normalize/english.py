"""How a written word is said in English. The first rule that has an answer gives it."""

import re
from collections.abc import Callable

from .amounts import amount
from .english_words import (
    ABBREVIATIONS,
    CUES,
    MONTH_NAMES,
    MONTHS,
    SYMBOLS,
    TITLES,
    UNITS,
    WEB_MARKS,
)
from .numbers import currency, digits, number, whole
from .place import Place, parts

Rule = Callable[[re.Match[str], Place], str | None]

_TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "−": "-", "‑": "-", "–": "-", "ﬁ": "fi", "ﬂ": "fl", "™": "", "®": ""}
)
_TYPOGRAPHY |= str.maketrans({"℃": "°C", "℉": "°F", "㎡": "m²", "№": "number", "μ": "µ"})
_FRACTIONS = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅛": "1/8"}
_MAGNITUDES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
_DOMAINS = "com|org|net|edu|gov|io|ai|co|dev|app|uk|de|fr|us|ca|eu|info|me|tv"
_FIGURE = r"\d[\d,]*(?:\.\d+)?"
_rules: list[tuple[re.Pattern[str], Rule]] = []


def say(word: str, place: Place) -> str:
    word = word.translate(_TYPOGRAPHY)
    for pattern, rule in _rules:
        if (match := pattern.fullmatch(word)) and (said := rule(match, place)) is not None:
            return said
    return word


def is_address(word: str) -> bool:
    return bool(
        re.match(rf"https?://|www\.|[\w.+-]+@[\w-]+\.\w|[\w-]+(\.[\w-]+)*\.({_DOMAINS})(/|$)", word)
    )


def address(text: str) -> str:
    """A web or mail address, or a further piece of a long one."""
    runs = re.findall(r"[^\W\d_]+|\d+|.", re.sub(r"^https?://|/$", "", text))
    spelled = {"www": "W W W"} | {
        end: " ".join(end.upper()) for end in ("io", "ai", "uk", "de", "fr", "ca", "eu", "tv")
    }
    return " ".join(
        _figures(run) if run.isdecimal() else WEB_MARKS.get(run) or spelled.get(run, run)
        for run in runs
    )


def _rule(pattern: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        _rules.append((re.compile(pattern), rule))
        return rule

    return add


def _alone(text: str, place: Place) -> str:
    """A part of a word, with nothing after it."""
    return say(
        text,
        Place(
            place.before, place.parts._replace(closing=","), lambda _: place.parts._replace(core="")
        ),
    )


def _figures(run: str) -> str:
    return whole(run) if len(run) <= 2 and run[0] != "0" else digits(run)


def _stop_may_end_a_sentence(place: Place) -> None:
    place.abbreviated = place.parts.closing != "." or not (
        place.after()[:1].isupper() or not place.after()
    )


@_rule(r".*[.@/].*")
def _address(match: re.Match[str], place: Place) -> str | None:
    return address(match[0]) if is_address(match[0]) else None


@_rule(r"[A-Za-z]+(?:\.[A-Za-z]+)*|w/o?")
def _abbreviation(match: re.Match[str], place: Place) -> str | None:
    word, stopped, after_a_figure = (
        match[0],
        place.parts.closing.startswith("."),
        place.before[-1:].isdigit(),
    )
    if after_a_figure and word.lower().replace(".", "") in ("am", "pm"):
        word = f"{word[0]}.M".upper()
        stopped &= "." in match[0]
    elif after_a_figure and word in UNITS and word not in CUES["not units alone"]:
        return UNITS[word][place.before != "1"]
    if word in TITLES and (stopped or word in CUES["titles with no stop"]):
        title, road = TITLES[word]
        in_an_address = place.before[:1].isdigit() or (
            place.before.istitle() and word != "Dr"
        )  # "Ask Dr. Lee"
        in_an_address &= place.before not in CUES["not names"]
        if not road or (
            not in_an_address and place.parts.closing in ("", ".") and place.after()[:1].isupper()
        ):
            place.abbreviated = True
            return title
        _stop_may_end_a_sentence(place)
        return road
    if stopped and word == "No" and place.parts.closing == "." and place.after().isdigit():
        place.abbreviated = True
        return "number"
    if word in MONTHS and len(word) <= 4 and word != MONTHS[word] and place.after()[:1].isdigit():
        place.abbreviated = True
        return MONTHS[word]
    if (said := ABBREVIATIONS.get(word.lower())) and (
        stopped or word in CUES["abbreviations with no stop"]
    ):
        place.abbreviated = word.lower() in CUES["never last"]
    elif re.fullmatch(r"(?:[A-Za-z]\.)+[A-Za-z]", word):
        said = word.upper().replace(".", " ")
    elif (
        stopped and re.fullmatch("[A-HJ-Z]", word) and place.before.lower() not in CUES["letters"]
    ):  # an initial
        place.abbreviated = place.parts.closing == "." and place.after()[:1].isupper()
        return word
    else:
        return word
    if stopped and not place.abbreviated:
        _stop_may_end_a_sentence(place)
    return said


@_rule(r"(?P<y>\d{4})-(?P<m>\d\d)-(?P<d>\d\d)")
@_rule(r"(?P<m>\d\d?)/(?P<d>\d\d?)/(?P<y>\d{4}|\d\d)")
def _date(match: re.Match[str], place: Place) -> str | None:
    month, day = int(match["m"]), int(match["d"])
    month, day = (day, month) if month > 12 and "/" in match[0] else (month, day)
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    return (
        f"{MONTH_NAMES[month - 1]} {whole(day, kind='ordinal')}, {whole(match['y'], kind='year')}"
    )


@_rule(r"([01]?\d|2[0-3])(?::([0-5]\d)(?::([0-5]\d))?|(?=[aApP]))(?:([aApP])\.?[mM])?")
def _time(match: re.Match[str], place: Place) -> str | None:
    hour, minutes, seconds, half = match.groups()
    said = [whole(hour)]
    if minutes and minutes != "00":
        said.append("oh " * minutes.startswith("0") + whole(minutes))
    elif minutes and not half and place.next().lower().replace(".", "") not in ("am", "pm"):
        said.append("o'clock" if 0 < int(hour) <= 12 else "hundred")
    if seconds and seconds != "00":
        said.append(f"and {whole(seconds)} second{'s' * (seconds != '01')}")
    if half and "." in match[0]:
        _stop_may_end_a_sentence(place)
    return " ".join([*said, f"{half.upper()} M"] if half else said)


@_rule(
    r"(\+?\d{1,3}[-.]?)?(\(?\d{3}\)[-.]?|\d{3}[-.])\d{3}[-.]\d{4}|\d{3}-\d{4}|\+\d[\d-]{6,}|\d+(-\d+){2,}"
)
def _telephone(match: re.Match[str], place: Place) -> str | None:
    if re.fullmatch(r"\d+0-\d+00", match[0]):  # "500-1000"
        return None
    return "plus " * match[0].startswith("+") + ", ".join(map(digits, re.findall(r"\d+", match[0])))


@_rule(r"\+\d{1,3}|\d{3}")
def _telephone_in_parts(match: re.Match[str], place: Place) -> str | None:
    """As in "(202) 555-0147" and "+44 20 7946 0958"."""
    if match[0].isdigit():
        bracketed = place.parts.opening.endswith("(") and place.parts.closing == ")"
        return (
            f"{digits(match[0])},"
            if bracketed and re.fullmatch(r"\d{3}-\d{4}", place.after())
            else None
        )
    groups = [match[0]]
    while len(groups) < 6 and re.fullmatch(r"[0-9][0-9-]*", following := place.next()):
        groups, place.takes = [*groups, *following.split("-")], place.takes + 1
    return "plus " + (", ".join(map(digits, groups)) if place.takes else whole(match[0]))


@_rule(r"\d+")
def _by_its_neighbours(match: re.Match[str], place: Place) -> str | None:
    text, before = match[0], place.before
    if len(text) > 6 or (len(text) > 2 and before.lower() in CUES["digits"]):
        return digits(text)
    if len(text) <= 2 and 1 <= int(text) <= 31:
        if before in MONTHS:
            return whole(text, kind="ordinal")
        if MONTHS.get(place.next()) == place.next():
            return f"{'the ' * (before.lower() != 'the')}{whole(text, kind='ordinal')} of"
    dated = before in MONTHS or before.lower() in CUES["years"]
    if (
        len(text) == 4
        and (1100 if dated else 1900) <= int(text) < 2100
        and (dated or place.next() not in UNITS)
    ):
        return whole(text, kind="year")
    return None


@_rule(r"(\d{1,3}(?:,\d{3}){0,4}|\d{1,15})(?:st|nd|rd|th)")
def _ordinal(match: re.Match[str], place: Place) -> str:
    return whole(match[1].replace(",", ""), kind="ordinal")


@_rule(r"((?:1[1-9]|20)?[1-9]0|(?:1[1-9]|20)00)'?s")
def _decade(match: re.Match[str], place: Place) -> str:
    return re.sub("y$", "ie", whole(match[1], kind="year")) + "s"


@_rule(rf"(\d*)([{''.join(_FRACTIONS)}])|([1-9])/([2-9]|10|16)")
def _fraction(match: re.Match[str], place: Place) -> str | None:
    if match[2]:
        return " and ".join(
            _alone(part, place) for part in (match[1], _FRACTIONS[match[2]]) if part
        )
    top, bottom = int(match[3]), int(match[4])
    name = {2: "half", 4: "quarter"}.get(bottom) or whole(bottom, kind="ordinal")
    return f"{whole(top)} {name}{'s' * (top > 1)}" if top < bottom else None


@_rule(rf"([$€£¥₹])({_FIGURE})([kKmMbBtT]|bn)")
def _short_sum(match: re.Match[str], place: Place) -> str | None:
    figure = number(match[2])
    return figure and f"{figure} {_MAGNITUDES[match[3].lower()]} {currency(match[1], 'en')}"


@_rule(r".*[\d$€£¥₹%].*")
def _amount(match: re.Match[str], place: Place) -> str | None:
    return amount(match[0], place, "en")


@_rule(rf"(-?{_FIGURE})(-?)([^\d-]+)")
def _with_a_unit(match: re.Match[str], place: Place) -> str | None:
    if match[3] not in UNITS:
        return None
    return f"{_alone(match[1], Place('', place.parts, place.look))} {UNITS[match[3]][match[1] != '1' and not match[2]]}"


@_rule(rf"([$€£]?{_FIGURE}|\d\d?:\d\d|\d\d?[ap]m)-([$€£]?\d[^-]*)")
def _range(match: re.Match[str], place: Place) -> str:
    return f"{_alone(match[1], place)} to {_alone(match[2], place)}"


@_rule(r"([vV]?)(\d+(?:\.\d+)+)")
def _version(match: re.Match[str], place: Place) -> str:
    return "version " * bool(match[1]) + " point ".join(map(_figures, match[2].split(".")))


@_rule(r"#(\d+)")
def _numbered(match: re.Match[str], place: Place) -> str:
    return f"number {_figures(match[1])}"


@_rule(r"([$€£]?\d[^/]*)/([a-z]+)")
def _rate(match: re.Match[str], place: Place) -> str:
    return f"{_alone(match[1], place)} per {UNITS[match[2]][0] if match[2] in UNITS else match[2]}"


@_rule(r"(?s).+")
def _in_pieces(match: re.Match[str], place: Place) -> str | None:
    """A code, or words with symbols between them."""
    word = match[0]
    if word in ("<", ">"):
        return "less than" if word == "<" else "greater than"
    if word == "*" and not place.before[-1:].isdigit():
        return ""
    if word in UNITS and place.before[-1:].isdigit():
        return UNITS[word][place.before != "1"]
    if "—" in word.strip("—") or "..." in word or "…" in word:
        return ", ".join(
            _alone(core, place)
            for part in re.split(r"—+|\.\.\.+|…+", word)
            if (core := parts(part).core)
        )
    if not re.search(r"[0-9]", word):
        return " ".join(
            "".join(f" {SYMBOLS[char]} " if char in SYMBOLS else char for char in word).split()
        )
    said = []
    for run in re.findall(
        rf"\d+(?:st|nd|rd|th)\b|{_FIGURE}|[^\W\d_]+(?:'s)?|.", word.replace("-", " ")
    ):
        if ordinal := re.fullmatch(r"(\d{1,15})(st|nd|rd|th)", run):
            said.append(whole(ordinal[1], kind="ordinal"))
        elif run[0].isdecimal():
            said.append(_figures(run) if run.isdecimal() else number(run) or digits(run))
        elif run[0].isalpha():
            said.append(
                " ".join(run.upper()) if len(run) == 1 or (len(run) <= 3 and run.isupper()) else run
            )
        else:
            said.append(SYMBOLS.get(run, ""))
    return " ".join(filter(None, said))
