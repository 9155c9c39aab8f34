"""The tags that a text can hold: SSML, a little HTML, and those around a model's reasoning.

Only a name that is listed here makes a tag. So "a<b", "List<int>" and "<your name>" stay text.
"""

import html
import re
from dataclasses import dataclass
from typing import Self

from tritone import InvalidError

from .buffer import Span

MAX_PAUSE_S = 10
MAX_TAG_CHARS = 500
MAX_CONTENT_CHARS = 500

REASONING = ("think", "thinking", "reasoning")
READ_WHOLE = ("say-as", "spell", "sub", "phoneme")  # Their content is said as one word.
_OTHER_SSML = """
    speak break p s prosody turn audio bookmark desc emotion emphasis lang lexicon lookup mark media
    meta metadata par paragraph sentence seq speed token voice volume w
"""
_HTML = "a blockquote br details div h1 h2 h3 h4 h5 h6 hr img li ol span summary ul"
_VENDORS = r"(?:amazon|google|mstts):[a-z-]+"
_NAMES = "|".join(
    [*REASONING, *READ_WHOLE, *_OTHER_SSML.split(), *_HTML.split(), _VENDORS, r"\?xml"]
)

TAG = Span(
    whole=re.compile(
        rf"<(?P<closes>/)?(?P<name>{_NAMES})(?P<rest>\s+[\w:-]+\s*=[^<>]*|\s*/?)>", re.IGNORECASE
    ),
    begun=re.compile(
        rf"</?[\w:?-]*/?|</?(?:{_NAMES})\s+(?:/|[\w:-]+\s*(?:=[^<>]*)?)?", re.IGNORECASE
    ),
    max_chars=MAX_TAG_CHARS,
)
_ATTRIBUTE = re.compile(r"""([\w:-]+)\s*=\s*(?:\\?["“”]([^"“”]*?)\\?["“”]|'([^']*)'|([^\s/]*))""")

_DURATION = re.compile(r"(?P<length>\d{1,6}(?:\.\d*)?|\.\d+) ?(?P<unit>s|ms)", re.ASCII)
_STRENGTHS_S = {
    "none": 0,
    "x-weak": 0.15,
    "weak": 0.25,
    "medium": 0.4,
    "strong": 0.7,
    "x-strong": 1.2,
}

_RATE = re.compile(r"(?P<sign>[+-])?(?P<number>\d{1,4}(?:\.\d*)?|\.\d+)(?P<percent>%)?", re.ASCII)
_NAMED_RATES = {"x-slow": 0.6, "slow": 0.8, "medium": 1, "default": 1, "fast": 1.25, "x-fast": 1.6}


@dataclass(frozen=True)
class Tag:
    """One tag. Its name and its attributes' names are in lower case."""

    name: str
    attributes: dict[str, str]
    closes: bool  # as in </s>
    is_empty: bool  # as in <break/>

    @classmethod
    def parse(cls, match: re.Match[str]) -> Self:
        """Takes a match of TAG."""
        attributes = {}
        for name, *quoted_in_each_way in _ATTRIBUTE.findall(match["rest"]):
            attributes[name.lower()] = html.unescape("".join(quoted_in_each_way)).strip()

        is_empty = match["rest"].endswith("/")
        return cls(match["name"].lower(), attributes, bool(match["closes"]), is_empty)

    @property
    def opens(self) -> bool:
        return not self.closes and not self.is_empty

    def closing_tag(self) -> re.Pattern[str]:
        return re.compile(self._closing_pattern(), re.IGNORECASE)

    def content(self) -> Span:
        """What follows this tag, up to and with its closing tag."""
        whole = rf"\s*(?P<content>[^<]*?)\s*{self._closing_pattern()}"
        begun = r"[^<]*(?:<(?:/[\w-]*\s*)?)?"
        return Span(re.compile(whole, re.IGNORECASE), re.compile(begun), MAX_CONTENT_CHARS)

    def _closing_pattern(self) -> str:
        return rf"</{self.name}\s{{0,4}}>"


def pause_s(tag: Tag) -> float:
    """The length of a `<break/>`. Raises InvalidError for one that cannot be read."""
    time = tag.attributes.get("time")
    if time is None:
        strength = tag.attributes.get("strength", "medium")
        if strength.lower() not in _STRENGTHS_S:
            known = ", ".join(_STRENGTHS_S)
            raise InvalidError(f"a <break/>'s strength must be one of {known}, not {strength!r}")
        return _STRENGTHS_S[strength.lower()]

    duration = _DURATION.fullmatch(time.lower())
    if duration is None:
        raise InvalidError(f"a <break/>'s time must be like 1.5s or 250ms, not {time!r}")

    seconds = float(duration["length"])
    if duration["unit"] == "ms":
        seconds /= 1000
    if seconds > MAX_PAUSE_S:
        raise InvalidError(f"a <break/> of {time} is longer than the limit of {MAX_PAUSE_S} s")
    return seconds


def rate_inside(tag: Tag, rate_outside: float) -> float:
    """The rate within a `<prosody>`. Raises InvalidError for one that cannot be read."""
    given = tag.attributes.get("rate")
    if given is None:
        return rate_outside
    if given.lower() in _NAMED_RATES:
        return _NAMED_RATES[given.lower()]

    rate = _RATE.fullmatch(given)
    if rate is None:
        known = ", ".join(_NAMED_RATES)
        raise InvalidError(
            f"a <prosody>'s rate must be like 80% or +20%, or one of {known}, not {given!r}"
        )

    factor = float(rate["number"])
    if rate["percent"]:
        factor /= 100
    if rate["sign"] == "+":
        factor = 1 + factor
    elif rate["sign"] == "-":
        factor = 1 - factor
    return rate_outside * factor
