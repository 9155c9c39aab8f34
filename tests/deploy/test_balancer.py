"""What callers get from real replicas behind the chart's HAProxy.

Nothing here is timed. That a stream does not stall is checked by the order of events: it must get
each sentence's audio before the test lets the next thing happen.
"""

import json
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import httpx
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from deploy.fleet import SLOTS, Balancer, Fleet
from helpers.serving import KEY, send, until
from helpers.support import SENTENCE, clip_samples, hold_slot, tritone, wait_until
from tritone import FLUSH, BusyError, Client, TritoneError, UnavailableError

SEED = 0
REPLY = "One moment, please."
LOAD_CALLERS = SLOTS - 1  # One replica has room for them all, beside one open stream.


class OpenStream:
    """A stream from `hold_slot` that also speaks whenever the test gives it text."""

    def __init__(self, client, stack):
        self._client = client
        self._fragments = queue.SimpleQueue()  # None ends the text.
        self._stream = hold_slot(self, stack)

    def stream(self, holding_text):
        """`hold_slot` calls this in place of the client's own, so that we can add to its text."""
        return self._client.stream(self._with_our_fragments(holding_text), seed=SEED)

    def _with_our_fragments(self, holding_text):
        for filler in holding_text:
            yield filler
            while not self._fragments.empty():
                fragment = self._fragments.get()
                if fragment is None:
                    return
                yield fragment

    def say(self, text):
        """Waits until all of the text has been spoken, and returns how many samples came."""
        self._fragments.put(f"{text} ")
        self._fragments.put(FLUSH)

        words = []
        samples = 0
        for chunk in self._stream:
            words += [word.text for word in chunk.words]
            samples += len(chunk.audio)
            if chunk.flushed:
                break

        assert words == text.split()
        return samples

    def finish(self):
        """Ends the text, and returns the reason that the server gives for the stream's end."""
        self._fragments.put(None)
        return self.wait_for_end()

    def wait_for_end(self):
        return list(self._stream)[-1].reason


class Load:
    """Callers who each ask for one reply after another, sending it a word at a time."""

    def __init__(self, client):
        self.replies = [[] for _ in range(LOAD_CALLERS)]  # The speech that each caller has had.
        self.errors = []
        self.stopping = threading.Event()
        self._client = client

    def keep_calling(self, replies):
        while not self.stopping.is_set():
            words = (f"{word} " for word in REPLY.split())
            try:
                replies.append(self._client.speak(words, seed=SEED))
            except TritoneError as error:
                self.errors.append(error)

    def wait_for_every_caller(self):
        """Waits until each has had a whole reply that it asked for after this moment."""
        for replies in self.replies:
            self._wait_for(replies, len(replies) + 2)  # The first may be on its way already.

    def _wait_for(self, replies, count):
        wait_until(lambda: len(replies) >= count, 120)

    def all_replies(self):
        return [speech for replies in self.replies for speech in replies]


@contextmanager
def under_load(fleet):
    """Enters once every caller is being served. On leaving, checks that every reply was whole."""
    with Client(fleet.balancer.grpc, retries=4) as client, ThreadPoolExecutor() as threads:
        load = Load(client)
        callers = [threads.submit(load.keep_calling, replies) for replies in load.replies]
        try:
            wait_until(lambda: all(load.replies), 120)
            undisturbed = load.replies[0][0]
            yield load
        finally:
            load.stopping.set()
        for caller in callers:
            caller.result()

    for speech in load.all_replies():
        assert speech.reason == "complete"
        assert [word.text for word in speech.words] == REPLY.split()
        assert len(speech.audio) == len(undisturbed.audio) > 0


@pytest.fixture(scope="module")
def shared_fleet(bundle, tmp_path_factory):
    """Its stages are inline, which starts fewer processes and looks the same to the balancer."""
    with ExitStack() as stack:
        yield Fleet(stack, tmp_path_factory.mktemp("fleet"), bundle, "--inline-stages")


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.make_idle_pair()
    return shared_fleet


@pytest.fixture
def caller(fleet):
    """One connection to the balancer. It hides no failure by trying again."""
    with Client(fleet.balancer.grpc, retries=0) as client:
        yield client


@pytest.fixture
def stack(caller):
    """It closes the test's streams before their connection."""
    with ExitStack() as streams:
        yield streams


def test_the_utterances_of_one_connection_go_to_the_least_busy(fleet, caller, stack):
    hold_slot(caller, stack)
    _, idle = fleet.busy_and_idle()
    before = idle.metric("streams_total")

    for _ in range(3):
        caller.speak("Hi.")
        fleet.balancer.wait_for_calls(1)

    wait_until(lambda: idle.metric("streams_total") == before + 3)


def test_a_cancel_passes_through(fleet, caller):
    before = fleet.total("endings_total.cancelled")

    with caller.stream(f"{SENTENCE} " * 200) as stream:
        next(stream)

    wait_until(lambda: fleet.total("endings_total.cancelled") == before + 1)


def test_the_turns_of_one_websocket_reach_both_and_its_key_is_not_logged(fleet):
    gateway = fleet.balancer.gateway
    with gateway.socket(f"/v1/stream?token={KEY}", additional_headers={}) as socket:
        for turn in "ab":
            send(socket, {"type": "start", "id": turn}, {"type": "flush", "id": turn})
            until(socket, "flushed")
        wait_until(lambda: fleet.each("slots_in_use") == [1, 1])

        for turn in "ab":
            send(socket, {"type": "text", "id": turn, "text": "Hi."}, {"type": "end", "id": turn})
            assert until(socket, "done")[-1]["reason"] == "complete"

    with_a_wrong_key = httpx.get(f"{gateway.url}/v1/voices?token=x{KEY}", trust_env=False)
    assert with_a_wrong_key.status_code == 401
    assert KEY not in fleet.balancer.log.read_text()


def fill_the_one_that_looks_idle(fleet, caller, stack):
    """Fills one replica in such a way that the balancer takes it for the less busy one."""
    hold_slot(caller, stack)
    _, looks_idle = fleet.busy_and_idle()

    # The balancer does not count streams that go straight to a replica.
    direct = stack.enter_context(Client(looks_idle.server.grpc, retries=0))
    for _ in range(SLOTS):
        hold_slot(direct, stack)
    with pytest.raises(BusyError):
        hold_slot(direct, stack)


def test_a_busy_retry_reaches_the_other_though_it_looks_busier(fleet, caller, stack):
    fill_the_one_that_looks_idle(fleet, caller, stack)

    for _ in range(3):
        with pytest.raises(BusyError):
            caller.speak("Hi.")
        fleet.balancer.wait_for_calls(1)

        with Client(fleet.balancer.grpc, retries=1) as client:
            assert client.speak("Hi.").reason == "complete"
        fleet.balancer.wait_for_calls(1)


def test_one_connection_may_have_over_a_hundred_calls_open(fleet, stack):
    """With no request, a call holds no slot. Nothing else on the connection must wait for it."""
    channel = grpc.insecure_channel(fleet.balancer.grpc, [("grpc.enable_http_proxy", 0)])
    triton = service_pb2_grpc.GRPCInferenceServiceStub(stack.enter_context(channel))
    is_over = threading.Event()
    calls = [triton.ModelStreamInfer(iter(is_over.wait, True)) for _ in range(120)]
    try:
        assert triton.ModelReady(service_pb2.ModelReadyRequest(name="tts"), timeout=20).ready
    finally:
        is_over.set()
    assert not any(list(call) for call in calls)


def test_a_load_test_with_retries_gets_past_a_full_replica(fleet, caller, stack, tmp_path):
    fill_the_one_that_looks_idle(fleet, caller, stack)

    result = tritone(
        "loadtest",
        f"--url={fleet.balancer.grpc}",
        *["--users=llm", "--rate=2", "--retries=4", "--warm-up=0", "--duration=1"],
        f"--json={tmp_path / 'load'}",
        text=True,
    )

    (run,) = json.loads((tmp_path / "load").read_text())["runs"]
    assert run["requests"] > 0, result.stderr
    assert run["refused"] == 0


def test_only_the_calls_that_speech_needs_reach_triton(fleet):
    with grpc.insecure_channel(fleet.balancer.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        triton = service_pb2_grpc.GRPCInferenceServiceStub(channel)

        assert triton.ModelReady(service_pb2.ModelReadyRequest(name="tts")).ready
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            triton.LogSettings(service_pb2.LogSettingsRequest())


def test_a_balancer_that_is_stopped_lets_its_streams_finish(fleet, tmp_path):
    balancer = Balancer(fleet, tmp_path)
    balancer.wait_for_replicas(2)

    with Client(balancer.grpc, retries=0) as client, ExitStack() as stack:
        stream = OpenStream(client, stack)
        balancer.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: not balancer.is_listening())

        assert stream.say(SENTENCE) > 0
        assert stream.finish() == "complete"
        assert balancer.process.wait(30) == 0  # It exits though the client keeps its connection.


def test_under_load_a_replica_drains_with_no_loss_and_a_new_one_takes_its_share(
    fleet, caller, stack
):
    leaving, staying = fleet.replicas
    joining = fleet.start_replica()
    admitted_before = fleet.total("streams_total")
    streams = [OpenStream(caller, stack), OpenStream(caller, stack)]
    wait_until(lambda: fleet.each("slots_in_use") == [1, 1, 0])

    def assert_nobody_is_held_up():
        # The two streams have one seed, so the draining replica owes as much audio as the other.
        first, second = [stream.say(SENTENCE) for stream in streams]
        assert first == second > 0
        load.wait_for_every_caller()

    with under_load(fleet) as load:
        leaving.process.terminate()
        fleet.balancer.wait_for_replicas(1)
        assert_nobody_is_held_up()

        fleet.publish(staying, joining)
        fleet.balancer.wait_for_replicas(2)
        assert_nobody_is_held_up()
        admitted_by_leaving = leaving.metric("streams_total")

        assert [stream.finish() for stream in streams] == ["complete", "complete"]
        assert leaving.process.wait(60) == 0

        load.wait_for_every_caller()
        wait_until(lambda: joining.metric("endings_total.complete") >= LOAD_CALLERS)

    fleet.make_idle_pair()

    # Nobody was refused or failed, and no stream was admitted twice.
    assert load.errors == []
    admitted = admitted_before + len(streams) + len(load.all_replies())
    wait_until(lambda: admitted_by_leaving + fleet.total("streams_total") == admitted)

    for _ in range(4):
        hold_slot(caller, stack)
    wait_until(lambda: staying.metric("slots_in_use") == joining.metric("slots_in_use") == 2)


def test_under_load_a_replica_is_killed_and_only_its_own_streams_fail(fleet, caller, stack):
    lost = OpenStream(caller, stack)
    victim, survivor = fleet.busy_and_idle()
    kept = OpenStream(caller, stack)

    def survivors_failures():
        metrics = survivor.metrics()
        return metrics["endings_total"] - metrics["endings_total.complete"]

    samples = lost.say(SENTENCE)
    failures_before = survivors_failures()

    with under_load(fleet) as load:
        victim.process.kill()
        victim.process.wait()
        with pytest.raises(UnavailableError, match="unavailable"):
            lost.wait_for_end()

        assert kept.say(SENTENCE) == samples
        load.wait_for_every_caller()
        errors_at_the_kill = list(load.errors)

        fleet.balancer.wait_for_replicas(1)
        load.wait_for_every_caller()

    # A caller can lose the one reply that the victim was speaking, and no later one.
    assert load.errors == errors_at_the_kill
    assert len(load.errors) <= LOAD_CALLERS
    assert all(isinstance(error, UnavailableError) for error in load.errors)

    assert kept.finish() == "complete"
    wait_until(lambda: survivor.metric("slots_in_use") == 0)
    assert survivors_failures() == failures_before


# This is the shared fleet's last test, because its balancer sees these changes of the DNS late.
@pytest.mark.xfail(
    strict=True,
    raises=pytest.fail.Exception,
    reason="HAProxy gives the new address to the old one's server entry, and goes on using that "
    "entry's open gRPC connection. So calls reach the old replica until it has exited.",
)
def test_a_replica_that_replaces_another_in_the_dns_gets_the_next_call(fleet, tmp_path):
    old, new = fleet.replicas
    fleet.publish(old)
    balancer = Balancer(fleet, tmp_path)
    balancer.wait_for_replicas(1)

    with Client(balancer.grpc, retries=0) as client, ExitStack() as stack:
        hold_slot(client, stack)
        fleet.publish(new)
        balancer.wait_for_address(new.host)

        hold_slot(client, stack)
        wait_until(lambda: fleet.total("slots_in_use") == 2)
        if new.metric("slots_in_use") != 1:
            pytest.fail("the call went to the replica that has left the DNS")


def test_a_voice_added_on_one_replica_speaks_on_the_other(tiny_pocket, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path / "voices"))
    clip = tmp_path / "clip.wav"
    clip_samples(clip, 1.5)

    with ExitStack() as stack:
        fleet = Fleet(stack, tmp_path, tiny_pocket.bundle)
        fleet.make_idle_pair()

        response = httpx.put(
            f"{fleet.balancer.gateway.url}/v1/voices/ada",
            content=clip.read_bytes(),
            headers={"authorization": f"Bearer {KEY}"},
            trust_env=False,
            timeout=60,
        )
        response.raise_for_status()

        for replica in fleet.replicas:
            with Client(replica.server.grpc) as client:
                assert client.speak("Hi.", voice="ada", seed=0).audio.any()
