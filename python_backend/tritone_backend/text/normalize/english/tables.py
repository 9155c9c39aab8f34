"""The words that the English rules look up."""


def _table(entries: str) -> dict[str, str]:
    """Reads entries such as "a=b c", with commas or line ends between them."""
    pairs = [entry.strip().split("=") for entry in entries.strip().replace("\n", ",").split(",")]
    return dict(pairs)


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
        "⁄": "/",
        "º": "°",
        "\u2126": "Ω",  # The ohm sign becomes the Greek letter.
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
_WEEKDAY_NAMES = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def _by_short_and_long_form(names: list[str]) -> dict[str, str]:
    """The keys are in lower case."""
    return {form.lower(): name for name in names for form in (name, name[:3])}


MONTHS = _by_short_and_long_form(MONTH_NAMES) | _table("sept=September")
WEEKDAYS = _by_short_and_long_form(_WEEKDAY_NAMES) | _table(
    "tues=Tuesday, weds=Wednesday, thur=Thursday, thurs=Thursday"
)

TIME_ZONES = _table(
    """
    ET=Eastern, EST=Eastern, EDT=Eastern, CT=Central, CST=Central, CDT=Central
    MT=Mountain, MST=Mountain, MDT=Mountain, PT=Pacific, PST=Pacific, PDT=Pacific
    UTC=U T C, GMT=G M T, BST=B S T, CET=C E T, CEST=C E S T, IST=I S T
    """
)

TITLES = _table(
    """
    Mr=Mister, Mrs=Missus, Ms=Miz, Dr=Doctor, Prof=Professor, Rev=Reverend, St=Saint, Mt=Mount
    Gen=General, Sgt=Sergeant, Capt=Captain, Lt=Lieutenant, Sen=Senator, Gov=Governor
    """
)

ABBREVIATIONS = _table(
    """
    e.g=for example, i.e=that is, etc=et cetera, vs=versus, approx=approximately
    w/=with, w/o=without, n/a=not applicable, incl=including, excl=excluding
    dept=department, acct=account, appt=appointment, qty=quantity, amt=amount, ea=each
    tel=telephone
    ext=extension, apt=apartment, ste=suite, rm=room, vol=volume, fig=figure, pp=pages
    ave=Avenue, blvd=Boulevard, rd=Road
    inc=Incorporated, ltd=Limited, corp=Corporation, jr=Junior, sr=Senior, ph.d=P H D
    """
)

# A letter after one of these is a label, as in "plan B". It is no initial, and no article.
LABELLED_BY_LETTER = frozenset(
    """
    plan option vitamin type grade gate terminal section row seat group zone concourse building
    part press letter hepatitis
    """.split()
)

STREET_TYPES = _table(
    """
    st=Street, ave=Avenue, blvd=Boulevard, rd=Road, dr=Drive, ln=Lane, ct=Court, pl=Place
    hwy=Highway, pkwy=Parkway, expy=Expressway, fwy=Freeway, ter=Terrace, cir=Circle, sq=Square
    """
)

COMPASS_POINTS = _table(
    "N=North, E=East, S=South, W=West, NE=Northeast, NW=Northwest, SE=Southeast, SW=Southwest"
)

STATES = _table(
    """
    AL=Alabama, AK=Alaska, AZ=Arizona, AR=Arkansas, CA=California, CO=Colorado, CT=Connecticut
    DE=Delaware, DC=D C, FL=Florida, GA=Georgia, HI=Hawaii, ID=Idaho, IL=Illinois, IN=Indiana
    IA=Iowa, KS=Kansas, KY=Kentucky, LA=Louisiana, ME=Maine, MD=Maryland, MA=Massachusetts
    MI=Michigan, MN=Minnesota, MS=Mississippi, MO=Missouri, MT=Montana, NE=Nebraska, NV=Nevada
    NH=New Hampshire, NJ=New Jersey, NM=New Mexico, NY=New York, NC=North Carolina
    ND=North Dakota, OH=Ohio, OK=Oklahoma, OR=Oregon, PA=Pennsylvania, PR=Puerto Rico
    RI=Rhode Island, SC=South Carolina, SD=South Dakota, TN=Tennessee, TX=Texas, UT=Utah
    VT=Vermont, VA=Virginia, WA=Washington, WV=West Virginia, WI=Wisconsin, WY=Wyoming
    """
)

# Each of these is a whole word.
OPERATORS = {
    "<": "less than",
    ">": "greater than",
    "<=": "at most",
    ">=": "at least",
    "==": "equals",
    "===": "equals",
    "!=": "does not equal",
    "!==": "does not equal",
    "&&": "and",
    "||": "or",
    "->": "to",
    "=>": "to",
    "^": "to the power of",
    "C#": "C sharp",
    "F#": "F sharp",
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
    "≠": "does not equal",
    "∞": "infinity",
    "†": "",
    "\\": "",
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
    "\\": "backslash",
    "*": "star",
}

CHARACTER_NAMES = ADDRESS_SYMBOLS | {"#": "pound", "!": "exclamation mark", "$": "dollar"}

FORMULA_SIGNS = {
    **{sign: SYMBOLS[sign] for sign in "+=×*÷±≈≤≥≠∞%°→"},
    **{sign: OPERATORS[sign] for sign in ("<", ">", "<=", ">=", "!=", "^")},
    "-": "minus",
    "−": "minus",
    "/": "over",
    "·": "times",
    "_": "sub",
    "!": "factorial",
    "'": "prime",
    "√": "the square root of",
    "∑": "the sum of",
    "∫": "the integral of",
    ",": ",",
}

LATEX_COMMANDS = _table(
    """
    times=times, cdot=times, div=divided by, pm=plus or minus, approx=is about, sim=about
    ne=does not equal, neq=does not equal, le=is at most, leq=is at most, lt=is less than
    ge=is at least, geq=is at least, gt=is greater than, to=to, rightarrow=to, implies=implies
    sqrt=the square root of, sum=the sum, prod=the product, int=the integral, lim=the limit
    infty=infinity, sin=sine, cos=cosine, tan=tangent, ln=the natural log of, partial=partial
    ldots=and so on, cdots=and so on, dots=and so on, circ=degrees, varepsilon=epsilon, varphi=phi
    """
) | dict.fromkeys(
    """
    left right big Big quad qquad displaystyle limits boxed mathbf mathbb mathcal mathit boldsymbol
    """.split(),
    "",
)
