"""The manual's links lead somewhere, and its programs do what it says."""

import json
import re
import runpy

import pytest
from starlette.testclient import TestClient

from helpers.support import ROOT
from tritone_gateway import dialects
from tritone_gateway.app import application
from tritone_gateway.backend import TritonBackend
from tritone_gateway.rules import Rules

PAGES = [ROOT / "README.md", ROOT / "deploy" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """Each heading's anchor, as GitHub makes it."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_its_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists(), link
        if anchor:
            assert anchor in anchors(target), link


def programs_in(page_name):
    blocks = CODE_BLOCK.findall((ROOT / "docs" / page_name).read_text("utf-8"))
    return [code for language, code in blocks if language == "python"]


@pytest.fixture
def run_tutorial_program(server, client, tmp_path, capsys):
    programs = programs_in("tutorial.md")

    def run(number):
        path = tmp_path / "program.py"
        path.write_text(programs[number].replace("localhost:8001", server.address()), "utf-8")
        names = runpy.run_path(str(path))
        return names["ANSWER"], capsys.readouterr().out

    return run


def test_the_tutorials_first_program_prints_every_word_with_its_time(run_tutorial_program):
    answer, printed = run_tutorial_program(0)
    assert re.findall(r"\d\.\d\d s  (\S+)", printed) == answer.split()


def test_the_tutorials_second_program_hears_only_the_start(run_tutorial_program):
    answer, printed = run_tutorial_program(1)
    heard = printed.removeprefix("The listener heard:").strip()
    assert answer.startswith(heard)
    assert 2 <= len(heard.split()) < len(answer.split()) / 2


def test_the_example_dialect_speaks_and_names_a_mistake(server, client, tmp_path, monkeypatch):
    (program,) = programs_in("extending.md")
    (tmp_path / "plain.py").write_text(program, "utf-8")
    monkeypatch.setattr(dialects, "__path__", [*dialects.__path__, str(tmp_path)])
    monkeypatch.setattr(dialects, "DIALECTS", [*dialects.DIALECTS, "plain"])
    rules = Rules(keys={}, origins=[], max_connections=1, max_requests=10, only_local=False)
    app = application(TritonBackend(server.address()), "builtin", rules)

    with TestClient(app) as gateway, gateway.websocket_connect("/v1/plain") as socket:
        socket.send_json({"type": "say", "text": "Hello."})
        audio = b""
        reply = socket.receive()
        while "bytes" in reply:
            audio += reply["bytes"]
            reply = socket.receive()
        assert json.loads(reply["text"]) == {"type": "done"}
        assert 0.2 < len(audio) / 2 / 16_000 < 2

        socket.send_json({"type": "say"})
        assert "text" in socket.receive_json()["message"]
