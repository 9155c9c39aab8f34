"""Real Pipecat and LiveKit agents, each framework in a virtual environment of its own.

They take minutes to install, and each call holds a minute's silence. So this file runs only when
it is named:

    ./run test tests/gateway/frameworks.py

TRITONE_FRAMEWORKS names a folder in which to keep the environments for the next run.
"""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from helpers.ctc_recogniser import CtcRecogniser
from helpers.serving import KEY, TEXT, assert_understood, decoded, serving
from helpers.support import ROOT, wait_until
from tritone import Client

PLUGINS = ["cartesia", "elevenlabs"]
PACKAGES = {
    "pipecat": ["pipecat-ai[openai,gradium,cartesia,elevenlabs]>=1.15"],
    "livekit": [f"livekit-plugins-{name}>=1.8.9" for name in ["openai", "gradium", *PLUGINS]],
}
ONE_TEXT_PROGRAMS = {"pipecat": "pipecat_services.py", "livekit": "livekit_plugins.py"}
SILENCE_S = 60


class Framework(NamedTuple):
    name: str
    python: Path


class Call(NamedTuple):
    """What came of one run of an example."""

    recordings: list[Path]
    transcript: list[str]
    streams_at_barge_in: int
    slot_free_after_s: float
    log: str


@pytest.fixture(scope="module", params=PACKAGES)
def framework(request, tmp_path_factory):
    kept = os.environ.get("TRITONE_FRAMEWORKS")
    folder = (Path(kept) if kept else tmp_path_factory.mktemp("env")) / request.param
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    python = folder / "bin" / "python"
    pip_install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip_install, *PACKAGES[request.param]], check=True)
    return Framework(request.param, python)


@pytest.fixture(scope="module")
def calls(framework, bundle, tmp_path_factory):
    """A call through each plugin. They run side by side, each on a server with one slot."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        servers = [stack.enter_context(serving("--slots=1", "--inline-stages")) for _ in PLUGINS]
        running = {
            plugin: pool.submit(make_call, framework, plugin, server, tmp_path_factory.mktemp("c"))
            for plugin, server in zip(PLUGINS, servers, strict=True)
        }
        return {plugin: call.result() for plugin, call in running.items()}


def make_call(framework, plugin, server, folder):
    command = [framework.python, ROOT / "examples" / f"with_{framework.name}.py"]
    command += [f"--gateway={server.url}", f"--key={KEY}", f"--plugin={plugin}"]
    command += [f"--silence={SILENCE_S}", f"--output={folder}"]
    log = folder / "log"

    with (
        log.open("w") as errors,
        Client(server.grpc) as client,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as agent,
        ThreadPoolExecutor() as pool,
    ):
        barge_in = pool.submit(agent.stdout.readline)
        counts = []
        while not barge_in.done():
            counts.append(client.status()["streams"])
            time.sleep(0.05)
        barged_in_at = time.monotonic()
        assert "barges in" in barge_in.result(), log.read_text()

        wait_until(lambda: client.status()["streams"] == 0)
        slot_free_after_s = time.monotonic() - barged_in_at
        agent.communicate()
    assert agent.returncode == 0, log.read_text()

    return Call(
        recordings=sorted(folder.glob("*.wav")),
        transcript=(folder / "transcript.txt").read_text().splitlines(),
        streams_at_barge_in=counts[-3],  # The last ones may have been taken after it.
        slot_free_after_s=slot_free_after_s,
        log=log.read_text(),
    )


def words_of(text):
    return re.findall(r"[a-z']+", text.lower())


@pytest.fixture(scope="module")
def ctc_recogniser():
    return CtcRecogniser()


def words_heard(ctc_recogniser, recording):
    return words_of(ctc_recogniser.transcribe(*decoded(recording.read_bytes())))


@pytest.mark.parametrize("plugin", PLUGINS)
def test_after_a_barge_in_the_transcript_is_what_was_heard_within_a_word(
    calls, plugin, ctc_recogniser
):
    call = calls[plugin]
    heard = words_heard(ctc_recogniser, call.recordings[1])
    written = words_of(call.transcript[1])
    print(f"\nheard:   {' '.join(heard)}\nwritten: {' '.join(written)}")

    assert 5 < len(heard) < 20
    assert abs(len(written) - len(heard)) <= 1
    whole_words = min(len(heard), len(written)) - 1  # The last may have been cut in the middle.
    assert written[:whole_words] == heard[:whole_words]


@pytest.mark.parametrize("plugin", PLUGINS)
def test_after_a_barge_in_the_slot_is_free_within_a_second(calls, plugin):
    """A stream that was only abandoned would keep its slot for 3 s."""
    call = calls[plugin]
    print(f"\nthe slot was free after {call.slot_free_after_s:.2f} s")

    assert call.streams_at_barge_in == 1
    assert call.slot_free_after_s < 1


@pytest.mark.parametrize("plugin", PLUGINS)
def test_the_turns_around_a_tool_call_and_a_minutes_silence_are_heard_whole(
    calls, plugin, recogniser
):
    call = calls[plugin]
    before_tool, _, after_barge_in, after_silence = call.transcript
    assert before_tool == "Let me look that up for you."
    assert after_barge_in == "You are welcome. We will see you soon."
    assert after_silence == "Yes, I am still here. How can I help?"

    for turn in (0, 2, 3):
        heard = recogniser.transcribe(*decoded(call.recordings[turn].read_bytes()))
        assert recogniser.error_rate([call.transcript[turn]], [heard]) <= 0.15
    assert not re.search("ERROR|retrying|reconnect", call.log), call.log


def test_each_of_the_other_services_is_understood_with_only_the_url_and_the_key_changed(
    framework, gateway, recogniser, tmp_path
):
    program = Path(__file__).parent / "programs" / ONE_TEXT_PROGRAMS[framework.name]
    subprocess.run([framework.python, program, gateway.url, KEY, TEXT, tmp_path], check=True)

    recordings = {path.stem: path for path in tmp_path.glob("*.wav")}
    print(f"\n{framework.name} spoke through: {', '.join(sorted(recordings))}")
    assert recordings.keys() >= {"gradium", "openai", "cartesia-http", "elevenlabs-http"}
    for path in recordings.values():
        assert_understood(recogniser, *decoded(path.read_bytes()))
