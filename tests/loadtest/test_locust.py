"""Real Locust runs against a real Triton. They check counts; the one time that they check has been put there."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from helpers.support import tritone, wait_until
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_bench.overhead import hollow_bundle
from tritone_loadtest.load import Load
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.reports.summary import summarise
from tritone_loadtest.traffic import calls


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    """Stages that cost nothing, so that a slow machine refuses nobody."""
    with launch(
        Settings(str(hollow_bundle(tmp_path_factory.mktemp("hollow")).folder), inline_stages=True)
    ) as server:
        yield server


def planned(kind, rate, seconds, workers=1):
    sources = (
        calls(kind, SENTENCES, rate / workers, seconds, f"0-{worker}-0")
        for worker in range(workers)
    )
    return [plan for source in sources for call in source for plan in call]


def test_a_master_and_two_workers_send_exactly_the_planned_requests(hollow, tmp_path):
    flags = [
        "--users=llm",
        "--workers=2",
        "--rate=4",
        "--duration=3",
        "--warm-up=0",
        "--price=2",
        "--max-p95=0.001",
    ]
    files = (
        "--json",
        tmp_path / "out.json",
        "--html",
        tmp_path / "out.html",
        "--save-audio",
        tmp_path,
    )
    result = tritone("loadtest", "--url", hollow.address(), *flags, *files, text=True)
    assert result.returncode == 1 and "over 0.001" in result.stdout, result.stderr
    (run,), plans = (
        json.loads((tmp_path / "out.json").read_text())["runs"],
        planned("llm", 4, 3, workers=2),
    )
    assert (run["requests"], run["failed"], run["refused"]) == (len(plans), 0, 0) and run[
        "dollars_per_million_chars"
    ]
    clips = [json.loads(line) for line in (tmp_path / "4" / "clips.jsonl").read_text().splitlines()]
    assert [clip["text"] for clip in clips] == [
        plan.text for plan in sorted(plans, key=lambda plan: plan.due_s)
    ]
    assert {clip["audio"][:4] for clip in clips} == {"0-0-", "0-1-"}
    assert (tmp_path / "out.html").read_text().count("<svg") == 3


def test_plain_locust_runs_conversations_whose_listeners_barge_in(hollow, tmp_path):
    locustfile = tritone("loadtest", "--locustfile", text=True).stdout.strip()
    flags = [
        "--headless",
        "--users=1",
        "--rate=15",
        "--seconds=2",
        "--words-a-second=6",
        "--records=records",
    ]
    flags.append("--exit-code-on-error=0")
    command = [
        sys.executable,
        "-m",
        "locust",
        "-f",
        locustfile,
        "-H",
        hollow.address(),
        *flags,
        "Conversation",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=120)
    records = [json.loads(line) for line in (tmp_path / "records").read_text().splitlines()]
    plans = planned("conversation", 15, 2)
    assert sorted(record["due_s"] for record in records) == sorted(plan.due_s for plan in plans)
    cut_off = {record["due_s"] for record in records if record["outcome"] == "barged in"}
    assert cut_off and cut_off <= {plan.due_s for plan in plans if plan.barge_in_s}


def test_a_stall_shows_in_p99_and_holds_no_arrival_back(hollow, tmp_path):
    dues = [plan.due_s for plan in planned("sentences", 1, 9)]
    gap_s, before = max((later - dues[i], i + 1) for i, later in enumerate(dues[1:]))

    def stall():  # from an idle moment: a stall within a step also makes the server refuse the next callers
        wait_until(lambda: len(list(tmp_path.glob("*.wav"))) >= before, 60)
        os.killpg(os.getpgid(hollow.process.pid), signal.SIGSTOP)
        time.sleep(gap_s + 2)
        os.killpg(os.getpgid(hollow.process.pid), signal.SIGCONT)

    (fault := threading.Thread(target=stall)).start()
    figures = summarise(Load(hollow.address(), warm_up_s=0, duration_s=9).run(1, tmp_path), 0, 9)
    fault.join()
    assert figures["requests"] == len(dues) and figures["first_audio_p99_ms"] > 1900
