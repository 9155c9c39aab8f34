"""The page's Speak card, and the page of routes."""

import os
import re
import subprocess
import sys
import wave

import pytest
from playwright.sync_api import expect

from helpers.serving import KEY, LONG_TEXT, TEXT, assert_understood, decoded, serving
from helpers.support import clip_samples

A_TIME = re.compile(r"\d+ ms")
COUNT_INK = """canvas => {
    const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return image.data.filter(value => value !== 0).length;
}"""
IS_IN_VIEW = """word => {
    const {x, y, width, height} = word.getBoundingClientRect();
    return document.elementFromPoint(x + width / 2, y + height / 2) === word;
}"""


def speak(page, text):
    page.fill("#text", text)
    page.click("#speak")


def test_a_sentence_plays_word_by_word_beside_a_race(page, check_both_screens):
    page.fill("#runs", "3")
    page.click("#race")
    expect(page.locator("#verdict")).to_contain_text("“This server, streaming” wins by")

    page.click("#speak")
    expect(page.locator("#words .now")).to_have_text("$42.50")
    check_both_screens("page")
    expect(page.locator("#words .said").last).to_have_text("refunded.")
    expect(page.locator("#first")).to_have_text(A_TIME)
    for canvas in page.locator("canvas").all():
        assert canvas.evaluate(COUNT_INK) > 1000


def test_markup_stays_text(page):
    markup = "🎉 <img src=x onerror=alert(1)> <b>Hi</b>"
    page.fill("#speed", "4")
    speak(page, markup)

    expect(page.locator("#words .said").last).to_have_text("<b>Hi</b>")
    assert page.inner_text("#words") == markup
    assert page.locator("#words :not(span), #snippet *").count() == 0


def test_the_speech_can_be_saved_and_follows_the_speed(page, recogniser):
    def save():
        speak(page, TEXT)
        with page.expect_download() as download:
            page.click("#save")
        return download.value.path()

    plain = save()
    assert_understood(recogniser, *decoded(plain.read_bytes()))

    page.fill("#speed", "2")
    with wave.open(str(plain)) as slow, wave.open(str(save())) as fast:
        assert slow.getnframes() / fast.getnframes() == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [
        ("#text", " ", "Type some text first."),
        ("#text", "🙂", "That text has nothing to say."),
        ("#speed", "9", re.compile("Speed must")),
        ("#key", "wrong", "The API key is not known."),
        ("#key", "clé", "An API key is plain ASCII, with no spaces."),
    ],
)
def test_a_problem_is_named_and_leaves_no_old_time(page, field, value, problem):
    speak(page, "Yes.")
    expect(page.locator("#first")).to_have_text(A_TIME)

    page.fill(field, value)
    page.click("#speak")
    expect(page.locator("#problem")).to_have_text(problem)
    expect(page.locator("#first")).to_have_text("–")
    expect(page.locator("#save")).to_be_disabled()


def test_the_lit_word_stays_in_view(page):
    page.set_viewport_size({"width": 380, "height": 500})
    page.fill("#speed", "4")
    speak(page, "One two three four five six seven eight. " * 8 + LONG_TEXT[:2000])

    expect(page.locator("#words .said", has_text="Please").first).to_be_attached()
    assert page.evaluate(f"({IS_IN_VIEW})(document.querySelector('#words .now'))")


def test_the_code_for_a_request_runs_and_holds_no_key(page, tmp_path, check_both_screens):
    page.fill("#text", """It's "$(touch x)" \\ `done`.""")
    page.fill("#speed", "2")
    page.select_option("#language", label="English")
    page.click("#snippets summary")
    check_both_screens("code")

    for kind, interpreter in enumerate(["sh", sys.executable]):
        page.select_option("#snippet-kind", index=kind)
        code = page.inner_text("#snippet")
        environment = os.environ | {"TRITONE_API_KEY": KEY}
        subprocess.run([interpreter, "-c", code], cwd=tmp_path, env=environment, check=True)

        assert KEY not in code
        (speech,) = tmp_path.iterdir()
        with wave.open(str(speech)) as file:
            assert 0.3 < file.getnframes() / file.getframerate() < 3
        speech.unlink()

    page.select_option("#snippet-kind", index=2)
    code = page.inner_text("#snippet")
    assert page.evaluate(f"apiKey => new Promise(play => {{ {code} }})", KEY)


def test_a_voice_can_be_added_and_a_stopped_server_is_not_blamed_on_the_key(
    tiny_pocket, open_page, tmp_path, monkeypatch, check_both_screens
):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path))
    clip_samples(tmp_path / "clip.wav", 2)

    with serving("--local", f"--model={tiny_pocket.bundle.folder}") as gateway:
        page = open_page(gateway.url)
        page.click("#cloning summary")
        page.fill("#new-voice [name=name]", "mine")
        page.set_input_files("#new-voice [name=clip]", tmp_path / "clip.wav")
        page.click("#new-voice button")
        expect(page.locator("#voice")).to_have_value("mine")
        check_both_screens("cloning")

    page.click("#speak")
    problem = "The server cannot be reached. It may have stopped."
    expect(page.locator("#problem")).to_have_text(problem)


def test_a_model_that_cannot_clone_offers_no_form(page):
    expect(page.locator("#cloning")).to_be_hidden()


def test_the_page_of_routes_has_examples_that_run(tab, gateway, tmp_path, check_both_screens):
    tab.goto(f"{gateway.url}/docs")
    expect(tab.locator("#introduction")).to_contain_text(re.compile("JSON.*Bearer"))
    expect(tab.locator("section", has_text="POST /v1/audio/speech")).to_contain_text("response_")
    check_both_screens("routes")

    examples = tab.locator("section", has_text=re.compile("^(GET|POST) ")).locator("pre")
    assert examples.count() > 15
    for command in examples.all_inner_texts():
        environment = os.environ | {"TRITONE_API_KEY": KEY}
        subprocess.run(command, shell=True, cwd=tmp_path, env=environment, check=True)
