"""Real Locust runs against a real Triton.

They check counts. The one time that is checked is a stall that the test itself causes.
"""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from helpers.support import tritone, wait_until
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_bench.random_models.hollow import hollow_bundle
from tritone_loadtest.load import Load
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.reports.summary import summarise
from tritone_loadtest.traffic import calls

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    """A server whose stages cost nothing, so that it refuses nobody on a slow machine."""
    bundle = hollow_bundle(tmp_path_factory.mktemp("hollow"))
    with launch(Settings(str(bundle.folder), inline_stages=True)) as server:
        yield server


def planned(kind, rate, seconds, workers=1):
    """The requests of a run with seed 0, in the order they are due."""
    plans = []
    for worker in range(workers):
        for call in calls(kind, SENTENCES, rate / workers, seconds, seed=f"0-{worker}-0"):
            plans += call
    return sorted(plans, key=lambda plan: plan.due_s)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_master_and_two_workers_send_exactly_the_planned_requests(hollow, tmp_path):
    plans = planned("llm", rate=4, seconds=3, workers=2)

    result = tritone(
        "loadtest",
        f"--url={hollow.address()}",
        "--users=llm",
        "--workers=2",
        "--rate=4",
        "--duration=3",
        "--warm-up=0",
        "--price=2",
        "--max-p95=0.001",
        f"--json={tmp_path / 'out.json'}",
        f"--html={tmp_path / 'out.html'}",
        f"--save-audio={tmp_path}",
        text=True,
    )

    assert result.returncode == 1, result.stderr
    assert "over 0.001" in result.stdout, result.stderr

    (run,) = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert run["requests"] == len(plans)
    assert run["failed"] == 0
    assert run["refused"] == 0
    assert run["dollars_per_million_chars"]

    clips = json_lines(tmp_path / "4" / "clips.jsonl")
    assert [clip["text"] for clip in clips] == [plan.text for plan in plans]
    assert {clip["audio"][:4] for clip in clips} == {"0-0-", "0-1-"}  # Both workers took part.
    assert (tmp_path / "out.html").read_text().count("<svg") == 3


def test_plain_locust_runs_conversations_whose_listeners_barge_in(hollow, tmp_path):
    plans = planned("conversation", rate=15, seconds=2)
    locustfile = tritone("loadtest", "--locustfile", text=True).stdout.strip()
    locust = [sys.executable, "-m", "locust", "-f", locustfile, "-H", hollow.address()]
    flags = [
        "--headless",
        "--users=1",
        "--rate=15",
        "--seconds=2",
        "--words-a-second=6",
        "--records=records",
        "--exit-code-on-error=0",
    ]

    subprocess.run([*locust, *flags, "Conversation"], cwd=tmp_path, check=True, timeout=120)

    records = json_lines(tmp_path / "records")
    assert sorted(record["due_s"] for record in records) == [plan.due_s for plan in plans]

    cut_off = {record["due_s"] for record in records if record["outcome"] == "barged in"}
    assert cut_off
    assert cut_off <= {plan.due_s for plan in plans if plan.barge_in_s}


def test_a_stall_shows_in_p99_and_holds_no_arrival_back(hollow, tmp_path):
    plans = planned("sentences", rate=1, seconds=9)
    gaps_s = [later.due_s - earlier.due_s for earlier, later in pairwise(plans)]
    longest_gap_s = max(gaps_s)
    requests_before_gap = gaps_s.index(longest_gap_s) + 1

    def stall():
        # It starts while the server is idle. A stall within a step would also make the server
        # refuse the next callers.
        wait_until(lambda: len(list(tmp_path.glob("*.wav"))) >= requests_before_gap, 60)
        group = os.getpgid(hollow.process.pid)
        os.killpg(group, signal.SIGSTOP)
        time.sleep(longest_gap_s + 2)
        os.killpg(group, signal.SIGCONT)

    with ThreadPoolExecutor() as threads:
        stalling = threads.submit(stall)
        records = Load(hollow.address(), warm_up_s=0, duration_s=9).run(rate=1, audio=tmp_path)
        stalling.result()

    figures = summarise(records, warm_up_s=0, duration_s=9)
    assert figures["requests"] == len(plans)
    assert figures["first_audio_p99_ms"] > 1900
