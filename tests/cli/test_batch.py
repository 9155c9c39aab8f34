"""`tritone say --batch`: reading its file, and filling its folder."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
import srt
from hypothesis import given, settings
from hypothesis import strategies as st

from tritone import BusyError, Chunk
from tritone_cli.batch.entries import read_entries
from tritone_cli.batch.folder import Folder
from tritone_cli.batch.run import Batch, BatchSettings
from tritone_cli.errors import UsageError

TABLE = 'name,text\nhello,"Hello, there."\nbye.mp3,Café closed.\n'
ENTRIES = [("hello", "Hello, there."), ("bye.mp3", "Café closed.")]


def entries_of(folder, content, name="batch.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(content.encode(encoding))
    return read_entries(path)


def files_in(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}


@pytest.mark.parametrize(
    ("content", "name", "encoding"),
    [
        (TABLE, "a.csv", "utf-8"),
        (TABLE.replace("\n", "\r\n"), "a.CSV", "utf-8-sig"),
        (TABLE.replace("\n", "\r"), "a.csv", "utf-8"),
        ("Name\tText\nhello\tHello, there.\nbye.mp3\tCafé closed.", "a.txt", "utf-16"),
        (
            "Prompts;;\n\nTEXT; Notes; NAME\nHello, there.;;hello\n;;\nCafé closed.;x;bye.mp3",
            "a.csv",
            "utf-8",
        ),
        (
            '{"name": "hello", "text": "Hello, there."}\n\n'
            '{"Name": "bye.mp3", "Text": "Café closed."}',
            "a.txt",
            "utf-8",
        ),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_entries(tmp_path, content, name, encoding):
    entries = entries_of(tmp_path, content, name, encoding)
    assert [(entry.name, entry.text) for entry in entries] == ENTRIES


def test_plain_lines_are_named_for_their_place(tmp_path):
    entries = entries_of(tmp_path, "One, two.\n\n  {Three}  \n", "a.txt")
    assert [(entry.name, entry.text) for entry in entries] == [
        ("0001", "One, two."),
        ("0002", "{Three}"),
    ]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("name,text\na,Hello, there.", "a.csv", "line 2: it has more cells than the header"),
        ('name,text\na,"Hello\nb,Bye', "a.csv", "line 2: unexpected end of data"),
        ("name,text\na,Hi\nA.mp3,Bye", "a.csv", "line 3: line 2 has the name 'A' too"),
        ("name,text\na,", "a.csv", "line 2: it has no text"),
        ("a,Hello", "a.csv", "a table needs a header"),
        ("name,text,text\na,b,c", "a.csv", "two columns are called text"),
        ('[{"text": "Hi"}]', "a.json", "line 1: each line must be one JSON object"),
        ('{"text": ["Hi"]}', "a.jsonl", "line 1: its text must be a string"),
        ("x" * 100_001, "a.txt", "line 1: the text is longer than the limit"),
        ("x\n" * 100_001, "a.txt", "limit of 100,000 texts"),
        ("\n", "a.txt", "holds no text"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, name, cause):
    with pytest.raises(UsageError, match=cause):
        entries_of(tmp_path, content, name)


@pytest.mark.parametrize(
    "name",
    [
        "../a",
        "/tmp/a",
        "a/../../b",
        "..\\\\a",
        "C:a",
        "..",
        ".tritone-batch",
        "a\\u0000",
        "a" * 201,
    ],
)
def test_a_name_cannot_lead_out_of_the_folder(tmp_path, name):
    with pytest.raises(UsageError, match="cannot name a file in the folder"):
        entries_of(tmp_path, f'{{"name": "{name}", "text": "Hi"}}', "a.jsonl")


PARTS = ["name", "text", "a", ",", ";", "\t", '"', "\n", "\r", "{", "}", ":", "/", "..", "\\ud800"]


@settings(max_examples=300)
@given(
    start=st.sampled_from(["", "name,text\n", '{"text": "a", "name": "']),
    parts=st.lists(st.sampled_from(PARTS) | st.text(max_size=1)),
    name=st.sampled_from(["a.csv", "a.jsonl", "a.txt"]),
)
def test_any_file_gives_names_within_the_folder_or_a_cause(tmp_path_factory, start, parts, name):
    folder = tmp_path_factory.getbasetemp()
    ending = '"}' if start.startswith("{") else ""
    try:
        entries = entries_of(folder, start + "".join(parts) + ending, name)
    except UsageError as error:
        assert name in str(error)
        return
    for entry in entries:
        assert (folder / entry.name).resolve().parent == folder.resolve()


def test_a_batch_shows_progress_and_a_second_run_does_only_what_is_needed(tritone_here, tmp_path):
    batch = tmp_path / "batch.csv"
    folder = tmp_path / "new" / "folder"

    def run(content):
        batch.write_text(content, "utf-8")
        return tritone_here("say", "--local", "--batch", batch, "-o", folder, "--subtitles=srt")

    assert "[3/3]" in run(f"{TABLE}third,Three.\n").stderr
    first = files_in(folder)
    assert soundfile.info(folder / "bye.mp3").format == "MP3"
    cues = srt.parse((folder / "hello.srt").read_text())
    assert " ".join(cue.content for cue in cues) == "Hello, there."  # A long pause ends a cue.

    (folder / "hello.wav").unlink()
    assert "1 of 3 files are done already" in run(f"{TABLE}third,Changed.\n").stderr
    second = files_in(folder)
    assert second.keys() == first.keys()
    assert {name for name in first if first[name] == second[name]} == {"bye.mp3", "bye.srt"}


def test_a_text_that_fails_leaves_no_file_and_spares_the_others(
    tritone_here, server, client, tmp_path
):
    batch = tmp_path / "batch.csv"
    batch.write_text("name,text,voice\na,One.,nobody\nb,Two.,\n")
    outside = tmp_path / "outside"
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "b.flac").symlink_to(outside)

    flags = ["--url", server.address(), "--batch", batch, "-o", folder, "--format=flac"]
    outcome = tritone_here("say", *flags)

    assert outcome.status == 1
    assert "a.flac, from line 2, failed: invalid: unknown voice 'nobody'" in outcome.stderr
    assert sorted(path.name for path in folder.iterdir()) == [".tritone-batch", "b.flac"]
    assert not outside.exists()


def test_texts_are_spoken_side_by_side_and_wait_out_a_busy_server(tmp_path):
    all_are_open = threading.Barrier(3, timeout=30)
    refusals = [BusyError("full")]

    @contextmanager
    def speak(text):
        if text == "b" and refusals:
            raise refusals.pop()
        all_are_open.wait()
        yield [Chunk(np.ones(100, np.int16), 8000, [], reason="complete")]

    entries = entries_of(tmp_path, "a\nb\nc", "a.txt")
    plain = BatchSettings(extension="wav", sample_rate=None, subtitles=None, speech=None)
    Batch(entries, Folder(tmp_path / "out"), plain).run(speak, at_once=3)

    assert files_in(tmp_path / "out").keys() == {"0001.wav", "0002.wav", "0003.wav"}
