"""The page's race, against endpoints whose answers the tests script."""

import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from playwright.sync_api import expect

from helpers.serving import KEY

SOUND = np.full(2400, 9000, "<i2").tobytes()


class Answer(NamedTuple):
    body: bytes = SOUND
    content_type: str = "audio/pcm"
    status: int = 200
    delay_s: float = 0


def after_silence(seconds):
    """An answer that comes at once, and whose first sound is played this much later."""
    return Answer(bytes(round(48_000 * seconds)) + SOUND)


class Handler(BaseHTTPRequestHandler):
    def do_OPTIONS(self):
        self.answer(Answer(b""))

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.keys.append(self.headers["authorization"])
        answer = self.server.answers.pop(0)
        time.sleep(answer.delay_s)
        self.answer(answer)

    def answer(self, answer):
        self.send_response(answer.status)
        self.send_header("access-control-allow-origin", "*")
        self.send_header("access-control-allow-headers", "authorization, content-type")
        self.send_header("content-type", answer.content_type)
        self.end_headers()
        self.wfile.write(answer.body)


@pytest.fixture
def other():
    """Another endpoint, which gives its `answers` in turn, and keeps the `keys` that it is sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers = []
        server.keys = []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def start_race(page, url, runs):
    """Returns the other endpoint's lane."""
    page.click("#more-lanes summary")
    page.locator(".other [name=url]").first.fill(url)
    page.locator(".other [name=key]").first.fill("their-key")
    page.fill("#text", "Yes.")
    page.fill("#runs", str(runs))
    page.click("#race")
    return page.locator(".lane").nth(2)


def race(page, url, runs):
    lane = start_race(page, url, runs)
    expect(page.locator("#race")).to_be_enabled()
    return lane


def median_ms(lane):
    return int(lane.locator(".time").inner_text().removesuffix(" ms"))


def test_the_figure_is_the_median_wait_for_audible_audio_and_names_the_winner(page, other):
    """The last run is the quickest, and the two in the middle are far apart."""
    other.answers += map(after_silence, [20, 16, 4, 0])
    lane = race(page, other.url, runs=4)

    assert 10_000 <= median_ms(lane) < 14_000
    expect(lane.locator(".spread")).to_contain_text("median of 4 runs")

    best_ms, second_ms, _ = sorted(map(median_ms, page.locator(".lane").all()))
    if best_ms < second_ms:
        assert median_ms(page.locator(".winner")) == best_ms
        expect(page.locator("#verdict")).to_contain_text(f"wins by {second_ms - best_ms} ms")
    else:
        expect(page.locator("#verdict")).to_contain_text("are level")


def test_failed_runs_stay_on_the_page_in_plain_words(page, other, check_both_screens):
    refusal = Answer(b'{"error": {"message": "Slow <b>down</b>"}}', "application/json", 429)
    other.answers += [refusal, Answer(b"<h1>", "text/html", 502), after_silence(0.2)]
    lane = race(page, other.url, runs=3)

    failures = "2 of 3 runs failed: Slow <b>down</b>; the answer was 502 Bad Gateway"
    expect(lane.locator(".failures")).to_have_text(failures)
    check_both_screens("race")


def test_an_answer_that_is_not_audible_audio_cannot_win(page, other):
    other.answers += [
        Answer(b"<!doctype html><p>Welcome", "text/html; charset=utf-8"),
        Answer(b'{"ok": true}', "application/json"),
        Answer(b'{"ok": true}', "application/octet-stream"),
        Answer(bytes(48_000)),
    ]
    lane = race(page, other.url, runs=4)

    expect(lane.locator(".time")).to_have_text("failed")
    causes = "4 of 4 runs failed: it sent text/html.*application/json.*not PCM.*no audible audio"
    expect(lane.locator(".failures")).to_have_text(re.compile(causes))


def test_a_race_shows_its_progress_and_can_be_stopped(page, other):
    other.answers.append(Answer(delay_s=3600))
    lane = start_race(page, other.url, runs=20)
    expect(page.locator("#verdict")).to_have_text(f"Run 1 of 20: {other.url}…")

    page.click("#stop-race")
    expect(page.locator("#verdict")).to_contain_text("Stopped.")
    expect(page.locator("#race")).to_be_enabled()
    expect(lane.locator(".failures")).to_be_hidden()


def test_lanes_take_turns_and_each_key_goes_to_its_own_endpoint(page, other, requests):
    other.answers += [Answer(delay_s=0.5)] * 2
    race(page, other.url, runs=2)

    posts = [request for request in requests if request.method == "POST"]
    assert other.keys == ["Bearer their-key"] * 2
    assert sum(post.headers["authorization"] == f"Bearer {KEY}" for post in posts) == 4
    for earlier, later in pairwise(post.timing for post in posts):
        assert later["startTime"] > earlier["startTime"] + earlier["responseStart"]


@pytest.mark.parametrize("url", ["api.example/v1", "/v1", "http:v1", "//127.0.0.1/v1"])
def test_a_base_url_with_no_scheme_gets_no_request(page, requests, url):
    lane = race(page, url, runs=1)

    expect(lane.locator(".failures")).to_contain_text("must start with https:// or http://")
    assert not [each for each in requests if "their-key" in str(each.headers)]
