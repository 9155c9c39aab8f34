"""Reads lists of texts to speak: a text a line, JSONL as for tts-bench, or a Seed-TTS eval list."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tritone import InvalidError
from tritone.wire import MAX_TEXT_CHARS

SENTENCES = Path(__file__).with_name("sentences.txt").read_text("utf-8").splitlines()
PARAGRAPH = Path(__file__).with_name("paragraph.txt").read_text("utf-8").strip()
MAX_FILE_BYTES = 100_000_000

# Joining files leaves byte order marks inside them, and DOS ends a file with Ctrl-Z.
_STRAY_CHARS = "\ufeff\x1a"


@dataclass(frozen=True)
class Prompt:
    """One text of a list.

    Attributes:
        id: Its name in the list, or else its line's number.
        audio: Speech of this text, to be scored.
        reference: A clip of the voice that it should sound like.
    """

    id: str
    text: str
    audio: Path | None = None
    reference: Path | None = None


LineParser = Callable[[str, int, Path], Prompt]
"""Takes a line, its number and the list's folder. It raises ValueError for a bad line."""


def read_prompts(path: Path | None) -> list[Prompt]:
    """Reads a list, or for None gives our own sentences. A path in a list is relative to it."""
    if path is None:
        return [Prompt(str(number), text) for number, text in enumerate(SENTENCES, 1)]

    lines = _numbered_lines(_read_text(path))
    if not lines:
        raise InvalidError(f"{path} holds no text")

    _, first_line = lines[0]
    parse = _parser_for(path, first_line)

    prompts = []
    for number, line in lines:
        try:
            prompt = parse(line, number, path.parent)
            if not 0 < len(prompt.text) <= MAX_TEXT_CHARS:
                raise ValueError(f"its text must have 1 to {MAX_TEXT_CHARS:,} characters")
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"{path}, line {number}: {error}") from None
        prompts.append(prompt)
    return prompts


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")

    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise InvalidError(
            f"{path} is not UTF-8 or UTF-16 text: save it as UTF-8 ({error})"
        ) from None
    if "\0" in text:
        raise InvalidError(f"{path} is not plain text: it holds NUL characters")
    return text


def _numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank."""
    # `splitlines` would also cut at U+2028 and others, which a JSON string may hold.
    text = text.replace("\r\n", "\n").replace("\r", "\n")

    lines = []
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip(_STRAY_CHARS).strip()
        if line:
            lines.append((number, line))
    return lines


def _parser_for(path: Path, first_line: str) -> LineParser:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".json") or first_line.startswith('{"'):
        return _parse_json
    if suffix == ".lst" or first_line.count("|") >= 3:
        return _parse_seed_tts
    return _parse_plain


def _parse_plain(line: str, number: int, folder: Path) -> Prompt:
    return Prompt(str(number), line)


def _parse_json(line: str, number: int, folder: Path) -> Prompt:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not one JSON object ({error.msg} at column {error.colno})"
        ) from None
    if not isinstance(row, dict) or not isinstance(row.get("text"), str):
        raise ValueError('it must be a JSON object with a "text"')

    def file(key: str) -> Path | None:
        return folder / str(row[key]) if row.get(key) else None

    name = str(row.get("id", number))
    return Prompt(name, row["text"].strip(), audio=file("audio"), reference=file("reference"))


def _parse_seed_tts(line: str, number: int, folder: Path) -> Prompt:
    """A fifth field, which is a person's recording of the text, is not used."""
    fields = [field.strip() for field in line.split("|")]
    if len(fields) not in (4, 5):
        raise ValueError(
            "it must be name|the voice's text|the voice's file|text, as in a Seed-TTS list"
        )

    name, _voice_text, voice_file, text = fields[:4]
    return Prompt(name.removesuffix(".wav"), text, reference=folder / voice_file)
