"""`tritone normalize`: shows how a text would be read, and loads no model."""

import sys
from argparse import ArgumentParser, Namespace

from tritone import InvalidError
from tritone_cli import flags
from tritone_cli.text_in import given_text

SUMMARY = "Print the words that would be spoken for a text."

_DEFAULT_LANGUAGE = "english"


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_text(parser, default_language=_DEFAULT_LANGUAGE)


def run(args: Namespace) -> None:
    from tritone_backend.option_checks import check_option
    from tritone_backend.text.languages import language_code
    from tritone_backend.text.normalize.spoken import spoken_words
    from tritone_backend.text.words import SURROGATE

    fragments = given_text(args)
    pronunciations = check_option("pronunciations", args.pronunciations or {})

    if isinstance(fragments, str):
        if SURROGATE.search(fragments):
            raise InvalidError("the text is not valid UTF-8")
        fragments = [fragments]

    language = language_code(args.language or _DEFAULT_LANGUAGE)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]

    is_first = True
    for word in spoken_words(fragments, language, pronunciations):
        if not word.said:
            continue
        stays_joined = word.joined and word.said == word.text
        space = "" if is_first or stays_joined else " "
        print(space + word.said, end="", flush=True)
        is_first = False
    print()
