"""The manual's links lead somewhere, and the tutorial's programs do what it says."""

import re
import runpy

import pytest

from helpers.support import ROOT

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


@pytest.fixture
def run_tutorial_program(server, client, tmp_path, capsys):
    blocks = CODE_BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text("utf-8"))
    programs = [code for language, code in blocks if language == "python"]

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
