"""Says the content of `<say-as>`, `<spell>`, `<sub>` and `<phoneme>`, and a formula."""

import html
import re
from collections.abc import Callable

from tritone_backend.text.ipa import as_espeak_writes
from tritone_backend.text.ssml import Tag
from tritone_backend.text.words import MAX_WORD_CHARS, Word

from .calendar import Date, is_date
from .english.formulas import say_formula
from .english.tables import CHARACTER_NAMES
from .locales import LOCALES
from .numbers import spell_digits, spell_number, spell_ordinal
from .rulebooks import DATE_SPEAKERS

_NUMBERS = re.compile(r"[0-9]+")
_WHOLE_NUMBER = re.compile(r"(?P<digits>[0-9][0-9,. ]{0,14})(?:st|nd|rd|th)?")
_DATE_FIELDS = {"y": "year", "m": "month", "d": "day"}
_COMPACT_DATE = re.compile(r"([0-9]{4})([0-9]{2})([0-9]{2})")
_COMPACT_TIME = re.compile(r"([0-9]{1,2})\.?([0-5][0-9])( ?[apAP]\.?[mM]\.?)?")
_MINUTES_AND_SECONDS = re.compile(r"""([0-9]{1,3})' ?([0-9]{1,2})["″]""")


class Elements:
    """The scanner's `Interpreter`. Content that does not fit its tag is read as usual."""

    def __init__(self, language: str | None, read_aloud: Callable[[str], str]) -> None:
        """`read_aloud` gives the usual spoken form of a text."""
        self.reads_formulas = language == "en"
        self._language = language if language in LOCALES else None
        self._read_aloud = read_aloud

    def formula(self, latex: str) -> str:
        return say_formula(latex)

    def element(self, tag: Tag, content: Word) -> Word | None:
        text = " ".join(html.unescape(content.text).split())
        attributes = tag.attributes
        if tag.name == "phoneme":
            alphabet = attributes.get("alphabet", "ipa").lower()
            phonemes = as_espeak_writes(attributes.get("ph", ""), alphabet)
            if not phonemes or len(text) > MAX_WORD_CHARS // 2:
                return None
            return content._replace(spoken_as=text, phonemes=phonemes)

        if tag.name == "sub":
            said = self._read_aloud(attributes["alias"]) if "alias" in attributes else None
        elif tag.name == "spell":
            said = self._characters(text)
        else:
            kind = attributes.get("interpret-as", "").lower()
            said = self._say_as(kind, attributes.get("format", "").lower(), text)
        return None if said is None else content.said_as(said)

    def _say_as(self, kind: str, form: str, text: str) -> str | None:
        match kind:
            case "characters" | "spell-out" | "verbatim" | "letters":
                return self._characters(text)
            case "digits" | "number_digit" | "telephone":
                return self._digit_groups(text)
            case "cardinal" | "number":
                return self._cardinal(text)
            case "ordinal":
                return self._ordinal(text)
            case "date":
                return self._date(text, form)
            case "time":
                return self._time(text)
        return None

    def _digits(self, digits: str) -> str:
        """With no language, the model names the digits itself."""
        if self._language is None:
            return " ".join(digits)
        return spell_digits(digits, self._language)

    def _characters(self, text: str) -> str:
        names = []
        for char in text.replace(" ", ""):
            if char.isdecimal():
                names.append(self._digits(char))
            elif char.isalpha():
                names.append(char.upper())
            elif self._language == "en" and char in CHARACTER_NAMES:
                names.append(CHARACTER_NAMES[char])
        return ", ".join(names)

    def _digit_groups(self, text: str) -> str | None:
        groups = []
        for group in re.findall(r"\d+|[^\W\d_]+|[+*#]", text):
            if group.isdecimal():
                groups.append(self._digits(group))
            elif group.isalpha():
                groups.append(self._characters(group))
            else:
                groups.append(self._characters(group) or group)
        return ", ".join(groups) or None

    def _cardinal(self, text: str) -> str | None:
        if self._language is None:
            return None
        figure = text.removeprefix("-")
        said = spell_number(re.sub(r"^0+(?=\d)", "", figure), self._language)
        if said and figure != text:
            return f"{LOCALES[self._language].minus} {said}"
        return said

    def _ordinal(self, text: str) -> str | None:
        number = _WHOLE_NUMBER.fullmatch(text)
        if self._language is None or number is None:
            return None
        return spell_ordinal(int(re.sub(r"\D", "", number["digits"])), self._language)

    def _date(self, text: str, form: str) -> str | None:
        """`form` gives the order of the fields, as "dmy" and "mm/dd/yyyy" do."""
        if self._language is None or any(char.isalpha() for char in text):
            return None

        compact = _COMPACT_DATE.fullmatch(text)
        numbers = list(compact.groups()) if compact else _NUMBERS.findall(text)
        order = "".join(dict.fromkeys(letter for letter in form if letter in _DATE_FIELDS))
        if not order:
            order = self._usual_order(numbers)
        if len(order) != len(numbers) or any(len(number) > 4 for number in numbers):
            return None

        given = {
            _DATE_FIELDS[letter]: number for letter, number in zip(order, numbers, strict=True)
        }
        date = Date.of(**given)
        return DATE_SPEAKERS[self._language](date) if is_date(date) else None

    def _usual_order(self, numbers: list[str]) -> str:
        if numbers and len(numbers[0]) == 4:
            return "ymd"[: len(numbers)]
        if len(numbers) == 2 and len(numbers[1]) == 4:
            return "my"
        return ("mdy" if self._language == "en" else "dmy")[: len(numbers)]

    def _time(self, text: str) -> str | None:
        duration = _MINUTES_AND_SECONDS.fullmatch(text)
        if duration and self._language == "en":
            return self._read_aloud(f"{duration[1]} min and {duration[2]} sec")

        compact = _COMPACT_TIME.fullmatch(text)
        if compact is None:
            return None
        return self._read_aloud(f"{compact[1]}:{compact[2]}{compact[3] or ''}").rstrip(".")
