"""Every currency's sign, code and name. Those that `locales.py` lacks come from Unicode's CLDR."""

from functools import cache, lru_cache

from .locales import LOCALES, Currency, Noun

SIGN = r"(?:[A-Z]{1,2})?\$|CN¥|[£¥€฿₩₪₫₱₴₹₺₽₦₸₡₲₵]"

# CLDR's English writes these with their codes, though people use the signs.
_MORE_SIGNS = {
    "US$": "USD",
    "C$": "CAD",
    "AU$": "AUD",
    "S$": "SGD",
    "฿": "THB",
    "₴": "UAH",
    "₺": "TRY",
    "₽": "RUB",
    "₦": "NGN",
    "₸": "KZT",
    "₡": "CRC",
    "₲": "PYG",
    "₵": "GHS",
}
_SIGNS_BY_CODE = {"EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "BRL": "R$"}

# These codes are far more often something else.
_NOT_MONEY = {
    "ALL",
    "AMD",
    "BAM",
    "BOB",
    "CUP",
    "GEL",
    "MAD",
    "MOP",
    "PEN",
    "PHP",
    "SOS",
    "TOP",
    "TRY",
}


@lru_cache(maxsize=1024)
def find_currency(written: str, language: str) -> Currency | None:
    """The currency that has this sign or this ISO code."""
    common = LOCALES[language].currencies
    sign = "$" if written == "US$" else _SIGNS_BY_CODE.get(written, written)
    if sign in common:
        return common[sign]

    could_be_one = written.isupper() or not written.isalnum()
    code = _codes().get(written) if could_be_one else None
    if code is None:
        return None

    from babel.numbers import get_currency_name

    one, several = (get_currency_name(code, count, language) for count in (1, 2))
    cent = common["$"].cent if get_currency_name(code, 1, "en").endswith("dollar") else None
    return Currency(Noun(one.replace("US ", "U S "), several.replace("US ", "U S ")), cent)


@cache
def _codes() -> dict[str, str]:
    """The code of each currency in use, by its sign and by the code itself."""
    from babel.core import get_global
    from babel.numbers import get_currency_symbol

    codes = dict(_MORE_SIGNS)
    for currencies in get_global("territory_currencies").values():
        for code, _since, until, is_tender in currencies:
            if is_tender and until is None:
                codes[get_currency_symbol(code, "en")] = code
                codes[code] = code
    return {written: code for written, code in codes.items() if written not in _NOT_MONEY}
