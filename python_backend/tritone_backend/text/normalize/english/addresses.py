"""Rules for web and mail addresses."""

import re

from tritone_backend.text.normalize.rules import Context, rule

from .codes import spell_figures
from .tables import ADDRESS_SYMBOLS

_DOMAINS = "com|org|net|edu|gov|io|ai|co|dev|app|uk|de|fr|us|ca|eu|info|me|tv"
_ADDRESS_START = re.compile(
    rf"""
      https?:// | www\.
    | [\w.+-]+@[\w-]+\.\w                   # a mail address
    | [\w-]+(\.[\w-]+)*\.({_DOMAINS})(/|$)  # a bare domain
    """,
    re.VERBOSE,
)
_UNSAID = re.compile(r"^https?://|/$")
_RUN = re.compile(r"[^\W\d_]+|\d+|.")  # A run is letters, digits or one other character.
_SAID_AS_LETTERS = {"www", "io", "ai", "uk", "de", "fr", "ca", "eu", "tv"}


@rule(r".*[.@/].*")
def address(match: re.Match[str], context: Context) -> str | None:
    if is_address(match[0]):
        return spell_address(match[0])
    return None


def is_address(core: str) -> bool:
    return not core.isalpha() and bool(_ADDRESS_START.match(core))


def spell_address(text: str) -> str:
    """Says an address, or a further part of one that was too long for a word."""
    runs = _RUN.findall(_UNSAID.sub("", text))
    return " ".join(_spell_run(run) for run in runs)


def _spell_run(run: str) -> str:
    if run.isdecimal():
        return spell_figures(run)
    if run in _SAID_AS_LETTERS:
        return " ".join(run.upper())
    return ADDRESS_SYMBOLS.get(run, run)
