"""Text normalisation, which turns written words into the words that are spoken.

`spoken.py` runs it on a stream, between the scanner and the phrasing. For each word, `reader.py`
deals with links and punctuation, and asks the lexicons and then the language's rulebook how to say
the rest. `elements.py` says what SSML has marked up.

To add a rule, write a function under `@rule(PATTERN)` (see `rules.py`) in the file for its kind,
and list it in the language's rulebook. English has its own in `english/__init__.py`.

To add a language, give it a row in `locales.py` and a rulebook in `rulebooks.py`.
"""
