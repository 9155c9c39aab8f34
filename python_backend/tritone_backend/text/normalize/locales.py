"""How each language writes numbers, and its words for what goes with them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Noun(NamedTuple):
    """The singular and the plural of a word."""

    one: str
    several: str

    def form(self, is_one: bool) -> str:
        return self.one if is_one else self.several


@dataclass(frozen=True)
class Currency:
    """The names of a currency's unit and, if it has one, of its hundredth."""

    unit: Noun
    cent: Noun | None = None
    feminine: bool = False
    after_millions: str | None = None  # It stands for the locale's `of` and the plural together.


@dataclass(frozen=True)
class Locale:
    """One language's way with numbers.

    Attributes:
        number: Matches a written number, with the groups `whole` and `decimals`.
        point: The word for the decimal separator.
        cents_joiner: The word between a sum's units and its cents.
        of: The word between round millions and a currency, if there is one.
        currencies: The common currencies by their signs, with short names and their cents.
        has_genders: Whether a number agrees with the currency that it counts.
        spaces_in_amounts: Whether an amount can be several words, as "48 210 €" is.
        short_magnitudes: The abbreviations that can follow a sum, as in "$3 bn".
    """

    number: re.Pattern[str]
    point: str
    minus: str
    percent: str
    cents_joiner: str
    currencies: Mapping[str, Currency]
    of: str = ""
    has_genders: bool = True
    spaces_in_amounts: bool = True
    short_magnitudes: Mapping[str, str] = field(default_factory=dict)


_ENGLISH_NUMBER = re.compile(
    r"(?P<whole>\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.(?P<decimals>\d+))?", re.ASCII
)
_EUROPEAN_NUMBER = re.compile(
    r"(?P<whole>\d{1,3}(?:[. ]\d{3})+|\d+)(?:[.,](?P<decimals>\d+))?", re.ASCII
)

LOCALES = {
    "de": Locale(
        _EUROPEAN_NUMBER,
        point="Komma",
        minus="minus",
        percent="Prozent",
        cents_joiner="und",
        currencies={
            "$": Currency(Noun("Dollar", "Dollar"), Noun("Cent", "Cent")),
            "€": Currency(Noun("Euro", "Euro"), Noun("Cent", "Cent")),
            "£": Currency(Noun("Pfund", "Pfund"), Noun("Penny", "Pence")),
        },
    ),
    "en": Locale(
        _ENGLISH_NUMBER,
        point="point",
        minus="minus",
        percent="percent",
        cents_joiner="and",
        currencies={
            "$": Currency(Noun("dollar", "dollars"), Noun("cent", "cents")),
            "€": Currency(Noun("euro", "euros"), Noun("cent", "cents")),
            "£": Currency(Noun("pound", "pounds"), Noun("penny", "pence")),
            "¥": Currency(Noun("yen", "yen")),
            "₹": Currency(Noun("rupee", "rupees"), Noun("paisa", "paise")),
        },
        has_genders=False,
        spaces_in_amounts=False,
        short_magnitudes={
            **dict.fromkeys(["k", "K"], "thousand"),
            **dict.fromkeys(["m", "M", "mn", "MM", "mln"], "million"),
            **dict.fromkeys(["b", "B", "bn", "Bn", "BN", "bln"], "billion"),
            **dict.fromkeys(["t", "T", "tn", "trn"], "trillion"),
        },
    ),
    "es": Locale(
        _EUROPEAN_NUMBER,
        point="coma",
        minus="menos",
        percent="por ciento",
        cents_joiner="con",
        of="de",
        currencies={
            "$": Currency(Noun("dólar", "dólares"), Noun("centavo", "centavos")),
            "€": Currency(Noun("euro", "euros"), Noun("céntimo", "céntimos")),
            "£": Currency(Noun("libra", "libras"), Noun("penique", "peniques"), feminine=True),
        },
    ),
    "fr": Locale(
        _EUROPEAN_NUMBER,
        point="virgule",
        minus="moins",
        percent="pour cent",
        cents_joiner="et",
        of="de",
        currencies={
            "$": Currency(Noun("dollar", "dollars"), Noun("cent", "cents")),
            "€": Currency(
                Noun("euro", "euros"), Noun("centime", "centimes"), after_millions="d'euros"
            ),
            "£": Currency(Noun("livre", "livres"), Noun("penny", "pence"), feminine=True),
        },
    ),
    "pt": Locale(
        _EUROPEAN_NUMBER,
        point="vírgula",
        minus="menos",
        percent="por cento",
        cents_joiner="e",
        of="de",
        currencies={
            "$": Currency(Noun("dólar", "dólares"), Noun("centavo", "centavos")),
            "€": Currency(Noun("euro", "euros"), Noun("cêntimo", "cêntimos")),
            "£": Currency(Noun("libra", "libras"), Noun("pêni", "pence"), feminine=True),
            "R$": Currency(Noun("real", "reais"), Noun("centavo", "centavos")),
        },
    ),
}
