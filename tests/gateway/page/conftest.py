"""The web page in headless Chromium. TRITONE_SCREENSHOTS names a folder for pictures of it."""

import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.serving import KEY

NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
SCREENS = {"phone": {"width": 380, "height": 760}, "laptop": {"width": 1180, "height": 720}}
TIMEOUT_MS = 40_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("it needs chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium,
            args=NO_BACKGROUND_TRAFFIC,
            chromium_sandbox=os.geteuid() != 0,  # Chromium's sandbox does not run as root.
        )


@pytest.fixture
def requests():
    """All that the tab has asked for."""
    return []


@pytest.fixture
def tab(browser, requests):
    """The test fails if a script throws, or if anything loads from another machine."""
    script_errors = []
    with browser.new_page(viewport=SCREENS["laptop"]) as page:
        page.on("pageerror", lambda error: script_errors.append(error))
        page.on("request", lambda request: requests.append(request))
        yield page

    assert not script_errors
    assert {urlsplit(request.url).hostname for request in requests} <= {"127.0.0.1", None}


@pytest.fixture
def open_page(tab):
    """A function that opens a gateway's page, and gives it the key as a careless paste would."""

    def open_at(url):
        tab.goto(url)
        expect(tab.locator("#problem")).to_have_text("This server needs an API key.")
        tab.fill("#key", f"{KEY} ")
        tab.press("#key", "Tab")
        expect(tab.locator("#voice option").first).to_be_attached()
        return tab

    return open_at


@pytest.fixture
def page(gateway, open_page):
    return open_page(gateway.url)


@pytest.fixture
def check_both_screens(tab):
    """A function that fails if the page is wider than a phone's or a laptop's screen."""

    def check(name):
        for screen, size in SCREENS.items():
            tab.set_viewport_size(size)
            assert tab.evaluate("() => document.documentElement.scrollWidth") <= size["width"]

            folder = os.environ.get("TRITONE_SCREENSHOTS")
            if folder:
                tab.screenshot(path=Path(folder, f"{name}-{screen}.png"), full_page=True)

    return check
