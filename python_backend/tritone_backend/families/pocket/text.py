"""Makes a passage look like the texts that Pocket TTS was trained on."""

import re

from .config import TextRules

_SENTENCE_ENDS = (".", "!", "?", "…")
_PAUSE_AFTER_SENTENCE_END = re.compile(r"(?<=[.!?…]) ?[,;:]")
# This matches any text, and finds the punctuation at its end.
_ENDING = re.compile(
    r"(?P<body>.*?)"
    r"(?P<pause>[,;:–—-][,;:–— -]*)?"
    r"""(?P<closers>["'”’)\]» ]*)""",
    re.DOTALL,
)


def prepare_text(text: str, rules: TextRules) -> str:
    """The text in the model's own alphabet, and as a whole sentence."""
    if rules.replace_characters:
        text = _replace_characters(text, rules.replace_characters)
    if rules.remove_semicolons:
        text = text.replace(";", ",")
    if rules.capitalize_first_letter:
        text = text[:1].upper() + text[1:]
    if rules.append_terminal_punctuation:
        text = _end_as_a_sentence(text)
    return text


def _replace_characters(text: str, replacements: dict[str, str]) -> str:
    """Also tidies the spaces and the commas that removed characters leave behind."""
    text = text.translate(str.maketrans(replacements))
    text = " ".join(text.split())
    return _PAUSE_AFTER_SENTENCE_END.sub("", text)


def _end_as_a_sentence(text: str) -> str:
    ending = _ENDING.fullmatch(text)
    assert ending is not None

    if ending["pause"]:
        return f"{ending['body'].rstrip()}.{ending['closers'].strip()}"
    if ending["body"].endswith(_SENTENCE_ENDS):
        return text
    return f"{text}."
