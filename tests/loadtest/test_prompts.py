"""Reading lists of texts, however they were saved."""

import pytest

from tritone import InvalidError
from tritone_loadtest.prompts import Prompt, read_prompts

# Each file's content, and the ids and texts in it.
FILES = {
    "a.txt": ("Café one.\n\n  Two | three.\n", [("1", "Café one."), ("3", "Two | three.")]),
    "a.jsonl": (
        '{"id": "p", "text": "Café one."}\n\n{"text": "Two."}',
        [("p", "Café one."), ("3", "Two.")],
    ),
    "meta.lst": (
        "p|Hi.|v/p.wav|Café one.\nq.wav|Hi.|v/q.wav|Two.|q.wav\n",
        [("p", "Café one."), ("q", "Two.")],
    ),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_kind_of_list_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    for name, (content, expected) in FILES.items():
        for path in (tmp_path / name, tmp_path / "unnamed"):
            path.write_text(content, encoding, newline=newline)

            prompts = read_prompts(path)

            assert [(prompt.id, prompt.text) for prompt in prompts] == expected

    # The last list was a Seed-TTS one, whose paths are relative to it.
    assert prompts[0] == Prompt("p", "Café one.", reference=tmp_path / "v" / "p.wav")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"\n \n", "holds no text"),
        ("a.txt", b"caf\xe9 au lait", "save it as UTF-8"),
        ("a.txt", b"One.\0Two.", "a.txt is not plain text"),
        ("a.jsonl", b'{"text": "One."}\n{"text": ', "line 2: it is not one JSON object"),
        ("a.jsonl", b'{"prompt": "One."}', 'line 1: .* with a "text"'),
        ("a.jsonl", b'{"text": " "}', "1 to 100,000 characters"),
        ("a.lst", b"p|One.", "Seed-TTS"),
    ],
)
def test_a_bad_list_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(InvalidError, match=cause):
        read_prompts(tmp_path / name)
