"""`tritone normalize`."""

import sys
from argparse import Namespace

from tritone import InvalidError
from tritone_backend.options import pronunciations_problem
from tritone_backend.text.languages import language_code
from tritone_backend.text.normalize.spoken import spoken_words
from tritone_backend.text.words import SURROGATE
from tritone_cli.text_in import given_text


def run(args: Namespace) -> None:
    text, space = given_text(args), ""
    if problem := pronunciations_problem(args.pronunciations or {}):
        raise InvalidError(problem)
    if isinstance(text, str) and SURROGATE.search(text):
        raise InvalidError("the text is not valid UTF-8")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    language = language_code(args.language or "english")
    for word in spoken_words(
        [text] if isinstance(text, str) else text, language, args.pronunciations or {}
    ):
        if word.said:
            print(
                "" if word.joined and word.said == word.text else space,
                word.said,
                sep="",
                end="",
                flush=True,
            )
            space = " "
    print()
