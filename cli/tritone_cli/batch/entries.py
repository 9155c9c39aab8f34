"""Reads a batch: a text on each line, or CSV or JSON Lines with `name` and `text`."""

import csv
import io
import json
import re
import reprlib
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from tritone import wire
from tritone_cli.audio_files import format_of
from tritone_cli.errors import UsageError
from tritone_cli.text_in import read_file

MAX_ENTRIES = 100_000
_MAX_FILE_CHARS = 50_000_000
_MAX_NAME_BYTES = 200

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 20  # The header of a table is looked for this far down.
_TABLE_EXTENSIONS = (".csv", ".tsv")
_JSON_EXTENSIONS = (".jsonl", ".ndjson", ".json")
_FIELDS = ("name", "text", "voice")

# Each of these would lead out of the folder on some system, or hide the file.
_NOT_IN_A_NAME = re.compile(r"^\.|[/\\:]")


class Entry(NamedTuple):
    """One text of a batch."""

    line: int
    name: str  # It is a file's name, with or without the extension of an audio format.
    text: str
    voice: str | None

    @property
    def stem(self) -> str:
        return PurePath(self.name).stem if format_of(self.name) else self.name


class _Row(NamedTuple):
    """An entry's fields as the file has them."""

    line: int
    fields: dict[str, Any]


class _BadLineError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read_entries(path: Path) -> list[Entry]:
    """Raises UsageError, with the number of any bad line."""
    too_long = f"{path} is longer than the limit of {_MAX_FILE_CHARS:,} characters for a batch"
    content = read_file(path, _MAX_FILE_CHARS, too_long)
    lines = io.StringIO(content, newline=None).readlines()

    try:
        rows = islice(_rows(lines, path.suffix.lower()), MAX_ENTRIES + 1)
        entries = [_entry(row, place) for place, row in enumerate(rows, start=1)]
        _check_names_differ(entries)
    except _BadLineError as error:
        raise UsageError(f"{path}, {error}") from None

    if not entries:
        raise UsageError(f"{path} holds no text")
    if len(entries) > MAX_ENTRIES:
        raise UsageError(f"{path} has more than the limit of {MAX_ENTRIES:,} texts")
    return entries


def _rows(lines: list[str], extension: str) -> Iterator[_Row]:
    """A spreadsheet also saves tables as .txt, so the content decides before the extension."""
    written = [(number, line.strip()) for number, line in enumerate(lines, start=1) if line.strip()]
    if not written:
        return iter([])

    _, first_line = written[0]
    if extension in _JSON_EXTENSIONS or re.match(r'\{\s*"', first_line):
        return (_json_row(number, line) for number, line in written)

    is_table = extension in _TABLE_EXTENSIONS
    header = _find_header(lines, {"name", "text"})
    if header is None and is_table:
        header = _find_header(lines, {"text"})
    if header is not None:
        return _table_rows(lines, header)
    if is_table:
        raise _BadLineError(1, "a table needs a header with the columns name and text")
    return (_Row(number, {"text": line}) for number, line in written)


def _json_row(number: int, line: str) -> _Row:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise _BadLineError(number, f"each line must be one JSON object ({error})") from None
    if not isinstance(fields, dict):
        raise _BadLineError(number, "each line must be one JSON object, with name and text")
    return _Row(number, {_column(name): value for name, value in fields.items()})


class _Header(NamedTuple):
    """The row of a table that names its columns."""

    line: int
    separator: str
    columns: list[str]


def _find_header(lines: list[str], wanted: set[str]) -> _Header | None:
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for separator in _SEPARATORS:
            columns = [_column(cell) for cell in line.split(separator)]
            if wanted <= set(columns):
                return _Header(number, separator, columns)
    return None


def _column(cell: str) -> str:
    return cell.strip().strip('"').strip().casefold()


def _table_rows(lines: list[str], header: _Header) -> Iterator[_Row]:
    for field in _FIELDS:
        if header.columns.count(field) > 1:
            raise _BadLineError(header.line, f"two columns are called {field}")

    reader = csv.reader(
        lines[header.line :], delimiter=header.separator, skipinitialspace=True, strict=True
    )
    number = header.line + 1
    how_to_quote = f"put a text in double quotes if it holds {header.separator!r} or a quote"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header.columns) :]):
                raise _BadLineError(number, f"it has more cells than the header: {how_to_quote}")
            if any(cell.strip() for cell in cells):
                yield _Row(number, dict(zip(header.columns, cells, strict=False)))
            number = header.line + reader.line_num + 1
    except csv.Error as error:
        raise _BadLineError(number, f"{error}: {how_to_quote}, and double its own") from None


def _entry(row: _Row, place: int) -> Entry:
    """An entry with no name is named for its place."""
    name, text, voice = (_field(row, field) for field in _FIELDS)
    if not text:
        raise _BadLineError(row.line, "it has no text")
    if len(text) > wire.MAX_TEXT_CHARS:
        raise _BadLineError(row.line, wire.TOO_LONG)

    name = unicodedata.normalize("NFC", name) or f"{place:04}"
    is_plain = name.isprintable() and not _NOT_IN_A_NAME.search(name)
    if not is_plain or len(name.encode()) > _MAX_NAME_BYTES:
        raise _BadLineError(
            row.line,
            f"{reprlib.repr(name)} cannot name a file in the folder. A name has up to "
            f"{_MAX_NAME_BYTES} bytes, holds no /, \\ or :, and does not start with a dot",
        )
    return Entry(row.line, name, text, voice or None)


def _field(row: _Row, field: str) -> str:
    value = row.fields.get(field)
    if value is None:
        return ""
    if not isinstance(value, str | int) or isinstance(value, bool):
        raise _BadLineError(row.line, f"its {field} must be a string")
    return str(value).strip()


def _check_names_differ(entries: list[Entry]) -> None:
    """Many file systems ignore letter case."""
    lines_by_stem: dict[str, int] = {}
    for entry in entries:
        first_line = lines_by_stem.setdefault(entry.stem.casefold(), entry.line)
        if first_line != entry.line:
            raise _BadLineError(entry.line, f"line {first_line} has the name {entry.stem!r} too")
