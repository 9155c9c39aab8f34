"""Pronunciations: what they match, and the file that holds a server's own."""

import pytest

from helpers.support import tritone
from helpers.text import Reading, assert_said_wherever_it_is_split, conventions
from tritone import InvalidError
from tritone_backend.text.lexicon_file import read_lexicon

ENTRIES = {
    "Nguyen": "win",
    "Los Gatos": "loss gah tose",
    "St. Louis Park": "the park",
    "US": "you ess",
    "SQL": "sequel",
    "*": "asterisk",
    "lead": "led",
}


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("NGUYEN, and Nguyen’s", "win, and win's"),
        ("In Los Gatos's east, (Los Gatos).", "In loss gah tose's east, (loss gah tose)."),
        ("Los, Gatos or Los Angeles", "Los, Gatos or Los Angeles"),
        ("St. Louis Park or St. Louis", "the park or Saint Louis"),
        ("Call us in the US.", "Call us in the you ess."),
        ("sql, SQL-based, sql", "sequel, sequel based, sql"),
        ("Press *.", "Press asterisk."),
        ("LEAD", "led"),
    ],
)
def test_what_a_key_matches(text, spoken):
    assert_said_wherever_it_is_split(text, spoken, "en", ENTRIES)


def test_the_first_lexicon_goes_on_top():
    assert_said_wherever_it_is_split("SQL US", "ess you ess", "en", {"sql": "ess"}, ENTRIES)


def test_only_the_start_of_a_phrase_waits_for_the_next_word():
    assert Reading(conventions("en", ENTRIES)).write("Ask Nguyen in Los ").said == "Ask win in"


CLEAN = "# Names\nNguyen=win\nLos Gatos=loss gah tose\n#=pound\n>==at least\nCafé=\n"
READ = {"Nguyen": "win", "Los Gatos": "loss gah tose", "#": "pound", ">=": "at least", "Café": ""}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("win", "\x1b[1mwin\x1b[0m\0").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        CLEAN.replace("\n", " \t\n\n  ")
        .replace("n=w", "n = w")
        .replace("s G", "s\u00a0G")
        .encode(),
    ],
)
def test_a_file_gives_the_same_entries_however_it_was_saved(tmp_path, data):
    (tmp_path / "lexicon.txt").write_bytes(data)

    assert read_lexicon(tmp_path / "lexicon.txt") == READ


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a=b\n\nNguyen\twin\n", "line 3 of the lexicon .*: write WRITTEN=SAID"),
        (b"=b\n", "line 1 .*: write WRITTEN=SAID"),
        (b"a=b\r\na=c\r\n", "line 2 .*: line 1 says 'a' in another way"),
        (b"a=" + b"b" * 201, "line 1 .* up to 200 characters"),
        (b"a " * 9 + b"=b", "line 1 .* 1 to 8 written words"),
        ("café=x".encode("cp1252"), "save it as UTF-8"),
        pytest.param(b"a" * 5_000_000, "over the limit", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, data, cause):
    (tmp_path / "lexicon.txt").write_bytes(data)

    with pytest.raises(InvalidError, match=cause):
        read_lexicon(tmp_path / "lexicon.txt")


def test_normalize_takes_a_lexicon_under_its_own_pronunciations(tmp_path):
    path = tmp_path / "lexicon.txt"
    path.write_text(CLEAN, "utf-8")

    result = tritone(
        "normalize", "Nguyen of Los Gatos", "--lexicon", path, "--pronounce=nguyen=wen"
    )

    assert result.stdout == b"wen of loss gah tose\n"


@pytest.mark.parametrize("command", [["serve"], ["say", "Hi", "-o", "-"], ["normalize", "Hi"]])
def test_each_command_names_a_bad_line(tmp_path, command):
    (tmp_path / "lexicon.txt").write_text("a=b\nOur names\n")

    result = tritone(*command, "--lexicon", tmp_path / "lexicon.txt")

    assert result.returncode != 0
    assert b"line 2 of the lexicon" in result.stderr
    assert b"Traceback" not in result.stderr
