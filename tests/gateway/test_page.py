"""The web page in headless Chromium. TRITONE_SCREENSHOTS names a folder for pictures of it."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.serving import KEY

NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
COUNT_INK = """canvas => {
    const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return image.data.filter(value => value !== 0).length;
}"""
LAPTOP = {"width": 1180, "height": 620}
PHONE = {"width": 380, "height": 760}
TIMEOUT_MS = 40_000


@pytest.fixture
def page(gateway):
    """A browser's tab. The test fails if a script throws, or if anything loads from elsewhere."""
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("it needs chromium on PATH")
    script_errors = []
    requested_urls = []

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=NO_BACKGROUND_TRAFFIC,
            chromium_sandbox=os.geteuid() != 0,  # Chromium's sandbox does not run as root.
        )
        page = browser.new_page(viewport=LAPTOP)
        page.on("pageerror", lambda error: script_errors.append(error))
        page.on("request", lambda request: requested_urls.append(request.url))
        expect.set_options(timeout=TIMEOUT_MS)
        yield page

    assert not script_errors
    assert not [url for url in requested_urls if not url.startswith(gateway.url)]


def test_it_plays_a_sentence_runs_a_race_and_keeps_markup_as_text(page, gateway):
    page.goto(gateway.url)
    check_that_a_key_brings_the_voices(page)
    check_a_race_of_three_runs(page)
    check_that_a_sentence_plays_word_by_word(page)

    page.set_viewport_size(PHONE)
    check_that_markup_stays_text(page)
    check_a_race_with_other_endpoints(page, gateway)
    assert page.evaluate("() => document.documentElement.scrollWidth") <= PHONE["width"]
    save_screenshot(page, "phone")

    page.goto(f"{gateway.url}/docs")
    route = page.locator("section", has_text="POST /v1/audio/speech")
    expect(route).to_contain_text("response_format")


def check_that_a_key_brings_the_voices(page):
    expect(page.locator("#problem")).to_have_text("this server needs an API key")
    page.fill("#key", KEY)
    page.press("#key", "Tab")
    expect(page.locator("#voice option")).to_have_text(["default"])


def check_a_race_of_three_runs(page):
    page.fill("#runs", "3")
    page.click("#race")

    summary = re.compile(r"median \d+ ms, from \d+ to \d+ in 3 runs")
    expect(page.locator(".spread")).to_have_text([summary, summary])
    for canvas in page.locator(".lane canvas").all():
        assert canvas.evaluate(COUNT_INK) > 1000
    expect(page.locator("#race")).to_be_enabled()


def check_that_a_sentence_plays_word_by_word(page):
    page.click("#speak")

    expect(page.locator("#words .now")).to_have_text("$42.50")
    save_screenshot(page, "laptop")
    expect(page.locator("#words .said").last).to_have_text("refunded.")
    expect(page.locator("#first")).to_have_text(re.compile(r"\d+ ms"))
    assert page.locator("#wave").evaluate(COUNT_INK) > 1000


def check_that_markup_stays_text(page):
    markup = "🎉 <img src=x onerror=alert(1)> <b>Hi</b>"
    page.fill("#text", markup)
    page.click("#speak")

    expect(page.locator("#words .said").last).to_have_text("<b>Hi</b>")
    assert page.inner_text("#words") == markup
    assert page.locator("#words :not(span)").count() == 0


def check_a_race_with_other_endpoints(page, gateway):
    page.click("summary")
    for row, key in zip(page.locator(".other").all(), (KEY, "wrong"), strict=True):
        row.locator("[name=url]").fill(f"{gateway.url}/v1")
        row.locator("[name=key]").fill(key)
    page.fill("#text", "Yes.")
    page.fill("#runs", "1")
    page.click("#race")

    timed = re.compile("median")
    refused = re.compile("401")
    expect(page.locator(".spread")).to_have_text([timed, timed, timed, refused])


def save_screenshot(page, name):
    folder = os.environ.get("TRITONE_SCREENSHOTS")
    if folder:
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
