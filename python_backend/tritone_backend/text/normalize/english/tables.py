"""The words that the English rules look up."""

from typing import NamedTuple

from tritone_backend.text.normalize.locales import Noun

TYPOGRAPHY = str.maketrans(
    {
        "’": "'",
        "‘": "'",
        "−": "-",
        "‑": "-",
        "–": "-",
        "ﬁ": "fi",
        "ﬂ": "fl",
        "™": "",
        "®": "",
        "℃": "°C",
        "℉": "°F",
        "㎡": "m²",
        "№": "number",
        "μ": "µ",  # The Greek letter becomes the micro sign.
    }
)

MONTH_NAMES = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
SHORT_MONTHS = {name[:3]: name for name in MONTH_NAMES if name != "May"}
SHORT_MONTHS["Sept"] = "September"
MONTHS = [*MONTH_NAMES, *SHORT_MONTHS]


def _regular(noun: str) -> Noun:
    return Noun(noun, f"{noun}s")


UNITS = {
    # Length
    "µm": _regular("micrometer"),
    "mm": _regular("millimeter"),
    "cm": _regular("centimeter"),
    "m": _regular("meter"),
    "km": _regular("kilometer"),
    "in": Noun("inch", "inches"),
    "ft": Noun("foot", "feet"),
    "yd": _regular("yard"),
    "mi": _regular("mile"),
    # Weight and volume
    "mg": _regular("milligram"),
    "g": _regular("gram"),
    "kg": _regular("kilogram"),
    "oz": _regular("ounce"),
    "lb": _regular("pound"),
    "lbs": _regular("pound"),
    "ml": _regular("milliliter"),
    "mL": _regular("milliliter"),
    "L": _regular("liter"),
    "gal": _regular("gallon"),
    "tsp": _regular("teaspoon"),
    "tbsp": _regular("tablespoon"),
    # Time
    "ms": _regular("millisecond"),
    "s": _regular("second"),
    "sec": _regular("second"),
    "secs": _regular("second"),
    "min": _regular("minute"),
    "mins": _regular("minute"),
    "h": _regular("hour"),
    "hr": _regular("hour"),
    "hrs": _regular("hour"),
    "mo": _regular("month"),
    "yr": _regular("year"),
    "yrs": _regular("year"),
    # Speed and area
    "mph": Noun("mile per hour", "miles per hour"),
    "km/h": Noun("kilometer per hour", "kilometers per hour"),
    "kph": Noun("kilometer per hour", "kilometers per hour"),
    "m/s": Noun("meter per second", "meters per second"),
    "m²": _regular("square meter"),
    "km²": _regular("square kilometer"),
    "ft²": Noun("square foot", "square feet"),
    # Data
    "KB": _regular("kilobyte"),
    "kB": _regular("kilobyte"),
    "MB": _regular("megabyte"),
    "GB": _regular("gigabyte"),
    "TB": _regular("terabyte"),
    "Mbps": Noun("megabit per second", "megabits per second"),
    "Gbps": Noun("gigabit per second", "gigabits per second"),
    # Physics
    "Hz": Noun("hertz", "hertz"),
    "kHz": Noun("kilohertz", "kilohertz"),
    "MHz": Noun("megahertz", "megahertz"),
    "GHz": Noun("gigahertz", "gigahertz"),
    "W": _regular("watt"),
    "kW": _regular("kilowatt"),
    "kWh": _regular("kilowatt hour"),
    "V": _regular("volt"),
    "mAh": _regular("milliamp hour"),
    "dB": _regular("decibel"),
    "°": _regular("degree"),
    "°C": Noun("degree Celsius", "degrees Celsius"),
    "°F": Noun("degree Fahrenheit", "degrees Fahrenheit"),
    # Money and counts
    "¢": _regular("cent"),
    "USD": _regular("U S dollar"),
    "EUR": _regular("euro"),
    "GBP": _regular("pound"),
    "k": Noun("thousand", "thousand"),
    "x": Noun("times", "times"),
}


class Title(NamedTuple):
    """An abbreviation's meaning before a name, and its other meaning in a street address."""

    before_name: str
    in_address: str | None = None


TITLES = {
    "Mr": Title("Mister"),
    "Mrs": Title("Missus"),
    "Ms": Title("Miz"),
    "Prof": Title("Professor"),
    "Rev": Title("Reverend"),
    "Gen": Title("General"),
    "Sgt": Title("Sergeant"),
    "Capt": Title("Captain"),
    "Sen": Title("Senator"),
    "Gov": Title("Governor"),
    "Mt": Title("Mount"),
    "Dr": Title("Doctor", in_address="Drive"),
    "St": Title("Saint", in_address="Street"),
}

ABBREVIATIONS = {
    "e.g": "for example",
    "i.e": "that is",
    "etc": "et cetera",
    "vs": "versus",
    "approx": "approximately",
    "dept": "department",
    "ext": "extension",
    "apt": "apartment",
    "ave": "Avenue",
    "blvd": "Boulevard",
    "rd": "Road",
    "inc": "Incorporated",
    "ltd": "Limited",
    "corp": "Corporation",
    "jr": "Junior",
    "sr": "Senior",
    "ph.d": "P H D",
    "w/": "with",
    "w/o": "without",
}

SYMBOLS = {
    "&": "and",
    "+": "plus",
    "=": "equals",
    "@": "at",
    "%": "percent",
    "×": "times",
    "*": "times",
    "_": "",
    "÷": "divided by",
    "±": "plus or minus",
    "≈": "about",
    "~": "about",
    "→": "to",
    "#": "",
    "|": "",
    "/": "",
    "°": "degrees",
    "§": "section",
    "©": "copyright",
    "•": "",
    "≤": "at most",
    "≥": "at least",
}

ADDRESS_SYMBOLS = {
    ".": "dot",
    "/": "slash",
    "@": "at",
    "-": "dash",
    "_": "underscore",
    ":": "colon",
    "?": "question mark",
    "=": "equals",
    "&": "and",
    "#": "hash",
    "+": "plus",
    "%": "percent",
    "~": "tilde",
}
