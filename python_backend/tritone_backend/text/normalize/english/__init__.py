"""How a written word is said in English. The first rule that has an answer gives it."""

from tritone_backend.text.normalize import amounts
from tritone_backend.text.normalize.rules import Rulebook

from . import abbreviations, addresses, codes, dates, quantities, symbols, telephones
from .tables import TYPOGRAPHY

RULES = [
    addresses.address,
    # Words of letters. Prose gets no further than `plain_word`.
    dates.am_or_pm,
    quantities.unit_after_number,
    abbreviations.title,
    abbreviations.number_abbreviation,
    dates.short_month,
    abbreviations.listed_abbreviation,
    abbreviations.initialism,
    abbreviations.initial,
    abbreviations.plain_word,
    # Digits that are not simply an amount.
    dates.iso_date,
    dates.slashed_date,
    dates.time_of_day,
    telephones.telephone_number,
    telephones.area_code,
    telephones.country_code,
    codes.digit_string,
    dates.day_of_month,
    dates.year,
    quantities.ordinal,
    dates.decade,
    quantities.fraction_character,
    quantities.fraction,
    quantities.short_sum,
    *amounts.RULES,
    # Numbers that are joined to something else.
    quantities.number_with_unit,
    quantities.number_range,
    codes.version,
    codes.hash_number,
    quantities.rate,
    # Whatever is left.
    symbols.comparison,
    symbols.stray_asterisk,
    symbols.joined_words,
    codes.mixed_code,
    symbols.word_with_symbols,
]

RULEBOOK = Rulebook("en", RULES, TYPOGRAPHY)
