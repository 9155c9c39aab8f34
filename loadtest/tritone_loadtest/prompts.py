"""Lists of texts to speak: a text a line, JSONL as for tts-bench, or a Seed-TTS eval list."""

import json
from dataclasses import dataclass
from pathlib import Path

from tritone import InvalidError
from tritone._unicode import decode
from tritone.wire import MAX_TEXT_CHARS

SENTENCES = Path(__file__).with_name("sentences.txt").read_text("utf-8").splitlines()
PARAGRAPH = Path(__file__).with_name("paragraph.txt").read_text("utf-8").strip()
MAX_FILE_BYTES = 100_000_000


@dataclass(frozen=True)
class Prompt:
    id: str
    text: str
    audio: Path | None = None  # speech of this text, to be scored
    reference: Path | None = None  # the voice that it should sound like


def read_prompts(path: Path | None) -> list[Prompt]:
    """None gives our own sentences. A path in the file is relative to the file."""
    if path is None:
        return [Prompt(str(number), text) for number, text in enumerate(SENTENCES, 1)]
    with path.open("rb") as file:
        if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise InvalidError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    text = (
        "".join(decode([data], str(path), InvalidError)).replace("\r\n", "\n").replace("\r", "\n")
    )
    lines = {
        number: line
        for number, raw in enumerate(text.split("\n"), 1)
        if (line := raw.strip("\ufeff\x1a").strip())
    }
    if not lines:
        raise InvalidError(f"{path} holds no text")
    first, suffix = next(iter(lines.values())), path.suffix.lower()
    as_json = suffix in (".jsonl", ".json") or first.startswith('{"')
    parse = _json if as_json else _seed_tts if suffix == ".lst" or first.count("|") >= 3 else _plain
    prompts = []
    for number, line in lines.items():
        try:
            prompts.append(prompt := parse(line, str(number), path.parent))
            if not 0 < len(prompt.text) <= MAX_TEXT_CHARS:
                raise ValueError(f"its text must have 1 to {MAX_TEXT_CHARS:,} characters")
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"{path}, line {number}: {error}") from None
    return prompts


def _plain(line: str, number: str, folder: Path) -> Prompt:
    return Prompt(number, line)


def _json(line: str, number: str, folder: Path) -> Prompt:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"it is not one JSON object ({error.msg} at column {error.colno})"
        ) from None
    if not isinstance(row, dict) or not isinstance(row.get("text"), str):
        raise ValueError('it must be a JSON object with a "text"')
    files = (folder / str(row[key]) if row.get(key) else None for key in ("audio", "reference"))
    return Prompt(str(row.get("id", number)), row["text"].strip(), *files)


def _seed_tts(line: str, number: str, folder: Path) -> Prompt:
    """A fifth field, the human's recording of the text, is not used."""
    fields = [field.strip() for field in line.split("|")]
    if len(fields) not in (4, 5):
        raise ValueError(
            "it must be name|the voice's text|the voice's file|text, as in a Seed-TTS list"
        )
    return Prompt(fields[0].removesuffix(".wav"), fields[3], None, folder / fields[2])
