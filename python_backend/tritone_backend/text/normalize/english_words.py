from .english.tables import ABBREVIATIONS, MONTHS, SYMBOLS, TITLES, UNITS  # noqa: F401  # ALIAS
