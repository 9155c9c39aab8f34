"""The symbols and names of units. They come from Unicode's CLDR, with the spellings people use."""

from functools import cache

from tritone_backend.text.normalize.locales import Noun
from tritone_backend.text.normalize.rules import word_set

# CLDR has many more, whose symbols are more often something else: "c" for century, "st" for stone.
_CLDR_UNITS = """
    nanometer micrometer millimeter centimeter meter kilometer inch foot yard mile hectare
    microgram milligram gram kilogram ounce pound
    milliliter deciliter liter pint quart gallon teaspoon tablespoon
    nanosecond microsecond millisecond second minute hour week month year
    mile-per-hour kilometer-per-hour mile-per-gallon
    kilobyte megabyte gigabyte terabyte petabyte megabit gigabit pixel megapixel dot-per-inch
    hertz kilohertz megahertz gigahertz volt ampere milliampere ohm
    milliwatt watt kilowatt megawatt gigawatt horsepower kilojoule kilocalorie calorie
    kilopascal hectopascal millibar millimeter-ofhg celsius fahrenheit
"""
_OTHER_SYMBOLS = {
    "s": "sec",
    "secs": "sec",
    "mins": "min",
    "h": "hr",
    "hrs": "hr",
    "mo": "mth",
    "mos": "mth",
    "lbs": "lb",
    "mcg": "µg",
    "ml": "mL",
    "l": "L",
    "tbsp": "Tbsp",
    "kph": "km/h",
    "KB": "kB",
    "′": "ft",
    "″": "in",
}
_ANY_CASE = ("kg", "km", "mg", "ml", "lb", "lbs", "oz", "mph", "MB", "GB", "TB", "Mbps", "GHz")


def _regular(noun: str, rest: str = "") -> Noun:
    return Noun(noun + rest, f"{noun}s{rest}")


_OTHER_UNITS = {
    "°": _regular("degree"),
    "¢": _regular("cent"),
    "cc": Noun("C C", "C Cs"),
    "dB": _regular("decibel"),
    "IU": _regular("international unit"),
    "mEq": _regular("milliequivalent"),
    "mmol": _regular("millimole"),
    "mAh": _regular("milliamp hour"),
    "kWh": _regular("kilowatt hour"),
    "KiB": _regular("kibibyte"),
    "MiB": _regular("mebibyte"),
    "GiB": _regular("gibibyte"),
    "kbps": _regular("kilobit", " per second"),
    "Mbps": _regular("megabit", " per second"),
    "Gbps": _regular("gigabit", " per second"),
    "bpm": _regular("beat", " per minute"),
    "fps": _regular("frame", " per second"),
    "ppm": _regular("part", " per million"),
    "psi": Noun("P S I", "P S I"),
    "rpm": Noun("R P M", "R P M"),
    "pcs": _regular("piece"),
    "pts": _regular("point"),
    "sqft": Noun("square foot", "square feet"),
    "x": Noun("times", "times"),
}

# These are units only when they are joined to their number. Compare "5in" and "5 in all".
_ONLY_JOINED = word_set("in x l A pt")

PREFIXES = {"sq": "square", "cu": "cubic", "fl": "fluid"}
WRITTEN_WITH_A_STOP = word_set("in ft yd mi oz lb lbs gal tsp tbsp sec min mins hr hrs wk mo yr")
_POWERS = {"²": "square", "2": "square", "³": "cubic", "3": "cubic"}
_LENGTHS = word_set("mm cm m km in ft yd mi")
_PERIODS = word_set("day week month year hour minute second night dose person user seat")


def find_unit(symbol: str, spaced: bool) -> Noun | None:
    """The unit that has this symbol. `spaced` says that a space parts it from its number."""
    if not symbol or (spaced and symbol in _ONLY_JOINED):
        return None

    units = _units()
    if symbol in units:
        return units[symbol]

    amount, slash, per = symbol.partition("/")
    if slash:
        unit = find_unit(amount, spaced=False)
        divisors = [_name_of_divisor(each) for each in per.split("/")]
        if unit is None or not all(divisors):
            return None
        rest = "".join(f" per {divisor}" for divisor in divisors)
        return Noun(unit.one + rest, unit.several + rest)

    if symbol[-1] in _POWERS and symbol[:-1] in _LENGTHS:
        power = _POWERS[symbol[-1]]
        unit = units[symbol[:-1]]
        return Noun(f"{power} {unit.one}", f"{power} {unit.several}")
    return None


def is_a_divisor(word: str) -> bool:
    """Whether it can follow "per"."""
    return _name_of_divisor(word) is not None


def _name_of_divisor(symbol: str) -> str | None:
    if symbol == "s²":
        return "second squared"
    unit = find_unit(symbol, spaced=False)
    if unit:
        return unit.one
    return symbol if symbol in _PERIODS else None


@cache
def _units() -> dict[str, Noun]:
    # The GPU check runs where this package is missing, on text that has no numbers.
    from babel.units import format_unit

    def without_number(count: int, unit: str, length: str) -> str:
        text = format_unit(count, unit, length, locale="en")  # type: ignore[arg-type]
        return text.removeprefix(str(count)).strip().replace("μ", "µ")

    units = dict(_OTHER_UNITS)
    for unit in _CLDR_UNITS.split():
        name = Noun(without_number(1, unit, "long"), without_number(2, unit, "long"))
        units[without_number(1, unit, "short")] = name
        units[without_number(2, unit, "short")] = name

    for symbol, usual in _OTHER_SYMBOLS.items():
        units[symbol] = units[usual]
    for symbol in _ANY_CASE:
        for cased in (symbol.lower(), symbol.upper(), symbol.title()):
            units.setdefault(cased, units[symbol])
    return units
