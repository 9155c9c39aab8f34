"""`tritone normalize`: shows how a text would be read, and loads no model."""

import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tritone import InvalidError
from tritone_cli import flags
from tritone_cli.text_in import given_text

if TYPE_CHECKING:
    from tritone_backend.text.normalize.reader import Conventions

SUMMARY = "Print the words that would be spoken for a text."

_DEFAULT_LANGUAGE = "english"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_text(parser, default_language=_DEFAULT_LANGUAGE)


def run(args: Namespace) -> None:
    from tritone_backend.text.buffer import SURROGATE
    from tritone_backend.text.normalize.spoken import spoken_words
    from tritone_backend.text.words import with_spaces

    conventions = _conventions(args)
    fragments = given_text(args)
    if isinstance(fragments, str):
        if SURROGATE.search(fragments):
            raise InvalidError("the text is not valid UTF-8")
        fragments = [fragments]

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for said in with_spaces(spoken_words(fragments, conventions)):
        print(said, end="", flush=True)
    print()


def _conventions(args: Namespace) -> "Conventions":
    from tritone_backend.option_checks import check_option
    from tritone_backend.text.languages import language_code, uses_latin_letters
    from tritone_backend.text.lexicon_file import read_lexicon
    from tritone_backend.text.normalize.lexicon import Lexicon
    from tritone_backend.text.normalize.reader import Conventions

    lexicons = [Lexicon(check_option("pronunciations", args.pronunciations or {}))]
    if args.lexicon:
        lexicons.append(Lexicon(read_lexicon(args.lexicon)))

    language = language_code(args.language or _DEFAULT_LANGUAGE)
    latin_only = language is not None and uses_latin_letters(language)
    return Conventions(language, lexicons, latin_only=latin_only)
