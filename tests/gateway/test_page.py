"""The web page in headless Chromium. TRITONE_SCREENSHOTS names a folder for pictures of it."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.serving import KEY

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
INKED = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter(x => x).length"


@pytest.fixture
def page(gateway):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("it needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        page, problems = browser.new_page(viewport={"width": 1180, "height": 620}), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request",
            lambda request: request.url.startswith(gateway.url) or problems.append(request.url),
        )
        expect.set_options(timeout=40_000)
        yield page
        assert not problems


def picture(page, name):
    if folder := os.environ.get("TRITONE_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_it_plays_a_sentence_runs_a_race_and_keeps_markup_as_text(page, gateway):
    page.goto(gateway.url)
    expect(page.locator("#problem")).to_have_text("this server needs an API key")
    page.fill("#key", KEY)
    page.press("#key", "Tab")
    expect(page.locator("#voice option")).to_have_text(["default"])

    page.fill("#runs", "3")
    page.click("#race")
    expect(page.locator(".spread")).to_have_text(
        [re.compile(r"median \d+ ms, from \d+ to \d+ in 3 runs")] * 2
    )
    assert all(canvas.evaluate(INKED) > 1000 for canvas in page.locator(".lane canvas").all())
    expect(page.locator("#race")).to_be_enabled()
    page.click("#speak")
    expect(page.locator("#words .now")).to_have_text("$42.50")
    picture(page, "laptop")
    expect(page.locator("#words .said").last).to_have_text("refunded.")
    expect(page.locator("#first")).to_have_text(re.compile(r"\d+ ms"))
    assert page.locator("#wave").evaluate(INKED) > 1000

    page.set_viewport_size({"width": 380, "height": 760})
    page.fill("#text", markup := "🎉 <img src=x onerror=alert(1)> <b>Hi</b>")
    page.click("#speak")
    expect(page.locator("#words .said").last).to_have_text("<b>Hi</b>")
    assert page.inner_text("#words") == markup and not page.locator("#words :not(span)").count()

    page.click("summary")
    for row, key in zip(page.locator(".other").all(), (KEY, "wrong"), strict=True):
        row.locator("[name=url]").fill(f"{gateway.url}/v1")
        row.locator("[name=key]").fill(key)
    page.fill("#text", "Yes.")
    page.fill("#runs", "1")
    page.click("#race")
    expect(page.locator(".spread")).to_have_text([*[re.compile("median")] * 3, re.compile("401")])
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 380
    picture(page, "phone")

    page.goto(f"{gateway.url}/docs")
    expect(page.locator("section", has_text="POST /v1/audio/speech")).to_contain_text(
        "response_format"
    )
