"""Text from files and pipes, as people really save it."""

import pytest

from tritone import InvalidError, wire
from tritone_cli.errors import UsageError
from tritone_cli.text_in import decode, read_file

TEXT = "Café “open”.\r\n\r\nCome in."
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_file_reads_the_same_in_any_unicode(tmp_path, encoding):
    file = tmp_path / "text"
    file.write_bytes(TEXT.encode(encoding))

    assert read_file(file) == TEXT


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_pipe_may_deliver_one_byte_at_a_time(encoding):
    blocks = (bytes([byte]) for byte in TEXT.encode(encoding))

    assert "".join(decode(blocks, "a pipe")) == TEXT


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("Café au lait".encode("cp1252"), "save it as UTF-8"),
        ("Café".encode()[:-1], "save it as UTF-8"),
        (b"RIFF\0\0", "NUL"),
    ],
)
def test_a_file_that_is_not_unicode_text_is_named_with_the_cause(tmp_path, data, cause):
    file = tmp_path / "notes.txt"
    file.write_bytes(data)

    with pytest.raises(UsageError, match=f"notes.txt .*{cause}"):
        read_file(file)


def test_a_file_that_is_too_long_is_refused(tmp_path):
    file = tmp_path / "book.txt"
    file.write_text("a" * (wire.MAX_TEXT_CHARS + 1))

    with pytest.raises(InvalidError):
        read_file(file)
