"""The tables behind `english.py`."""


def _pairs(text: str) -> dict[str, tuple[str, str]]:
    """Entries are "written ...=one|several". Without the second, it is the first with an s."""
    entries = (entry.strip().partition("=") for entry in text.split(","))
    return {
        written: (said.partition("|")[0], said.partition("|")[2] if "|" in said else f"{said}s")
        for forms, _, said in entries
        for written in forms.split()
    }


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
]
MONTH_NAMES += ["November", "December"]
MONTHS = {written: name for name in MONTH_NAMES for written in (name, name[:3])} | {
    "Sept": "September"
}

UNITS = _pairs("""
    µm=micrometer, mm=millimeter, cm=centimeter, m=meter, km=kilometer, in=inch|inches, ft=foot|feet, yd=yard, mi=mile,
    mg=milligram, g=gram, kg=kilogram, oz=ounce, lb lbs=pound, ml mL=milliliter, L=liter, gal=gallon,
    tsp=teaspoon, tbsp=tablespoon, ms=millisecond, s sec secs=second, min mins=minute, h hr hrs=hour,
    mo=month, yr yrs=year, mph=mile per hour|miles per hour, km/h kph=kilometer per hour|kilometers per hour,
    m/s=meter per second|meters per second, m²=square meter, km²=square kilometer, ft²=square foot|square feet,
    KB kB=kilobyte, MB=megabyte, GB=gigabyte, TB=terabyte, Mbps=megabit per second|megabits per second,
    Gbps=gigabit per second|gigabits per second, Hz=hertz|hertz, kHz=kilohertz|kilohertz, MHz=megahertz|megahertz,
    GHz=gigahertz|gigahertz, W=watt, kW=kilowatt, kWh=kilowatt hour, V=volt, mAh=milliamp hour, dB=decibel,
    °=degree, °C=degree Celsius|degrees Celsius, °F=degree Fahrenheit|degrees Fahrenheit, ¢=cent,
    USD=U S dollar, EUR=euro, GBP=pound, k=thousand|thousand, x=times|times
""")

TITLES = _pairs("""
    Mr=Mister|, Mrs=Missus|, Ms=Miz|, Prof=Professor|, Rev=Reverend|, Gen=General|, Sgt=Sergeant|, Capt=Captain|,
    Sen=Senator|, Gov=Governor|, Mt=Mount|, Dr=Doctor|Drive, St=Saint|Street
""")
"""Before a name, and in an address."""

ABBREVIATIONS = {
    written: said
    for written, (said, _) in _pairs("""
        e.g=for example, i.e=that is, etc=et cetera, vs=versus, approx=approximately, dept=department, ext=extension,
        apt=apartment, ave=Avenue, blvd=Boulevard, rd=Road, inc=Incorporated, ltd=Limited, corp=Corporation,
        jr=Junior, sr=Senior, ph.d=P H D, w/=with, w/o=without
    """).items()
}

CUES = {
    "not units alone": {
        "in",
        "s",
        "x",
        "k",
        "h",
        "V",
        "W",
        "L",
    },  # only when joined to their number
    "titles with no stop": {"Mr", "Mrs", "Ms", "Dr", "Prof"},
    "abbreviations with no stop": {"vs", "etc", "w/", "w/o", "e.g", "i.e"},
    "never last": {"e.g", "i.e", "vs", "approx", "ext"},
    "letters": {
        "plan",
        "option",
        "vitamin",
        "type",
        "grade",
        "gate",
        "terminal",
        "section",
        "row",
    },  # not initials
    "not names": {
        "At",
        "From",
        "In",
        "Near",
        "The",
        "Then",
        "To",
        "Visit",
    },  # though they start with a capital
    "digits": {
        "code",
        "pin",
        "zip",
        "extension",
        "ext",
        "id",
        "number",
        "flight",
        "room",
        "dial",
        "call",
    },
    "years": {"in", "since", "by", "until", "from", "year", "circa"},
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
}
SYMBOLS |= {
    "÷": "divided by",
    "±": "plus or minus",
    "≈": "about",
    "~": "about",
    "→": "to",
    "#": "",
    "|": "",
    "/": "",
}
SYMBOLS |= {
    "°": "degrees",
    "§": "section",
    "©": "copyright",
    "•": "",
    "≤": "at most",
    "≥": "at least",
}
WEB_MARKS = {
    ".": "dot",
    "/": "slash",
    "@": "at",
    "-": "dash",
    "_": "underscore",
    ":": "colon",
    "?": "question mark",
}
WEB_MARKS |= {"=": "equals", "&": "and", "#": "hash", "+": "plus", "%": "percent", "~": "tilde"}
