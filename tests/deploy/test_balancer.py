"""Real replicas behind HAProxy, with the chart's configuration. As pods do, they differ by address and not by port."""

import json
import re
import signal
import socketserver
import struct
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from itertools import count

import grpc
import httpx
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from deploy.programs import CHART, program, running
from helpers.serving import KEY, Gateway, send, serving, until
from helpers.support import SENTENCE, TRITONE, clip_samples, free_ports, hold_slot, wait_until
from tritone import FLUSH, BusyError, Client, TritoneError

SLOTS = 3
SLOW = "stalled for too long"  # all of it came, which is as much as a loaded machine can promise


class Names(socketserver.BaseRequestHandler):
    """Answers any question with the addresses in `server.hosts`."""

    def handle(self):
        query, sender = self.request
        hosts, question = list(self.server.hosts), query[12 : query.index(0, 12) + 5]
        answers = [
            struct.pack("!HHHIH", 0xC00C, 1, 1, 1, 4) + ip_address(host).packed for host in hosts
        ]
        header = query[:2] + struct.pack("!5H", 0x8180, 1, len(hosts), 0, 0)
        sender.sendto(b"".join([header, question, *answers]), self.client_address)


def metric(address, name):
    with suppress(httpx.TransportError):
        text = httpx.get(f"http://{address}/metrics", trust_env=False, timeout=30).text
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))


class Balancer:
    def __init__(self, fleet, scratch):
        self.grpc, http, self._status = (f"127.0.0.1:{port}" for port in free_ports(3))
        variables = {
            "GRPC_BIND": self.grpc,
            "HTTP_BIND": http,
            "STATUS_BIND": self._status,
            "GRACE_SECONDS": 1,
        }
        variables |= {
            "REPLICAS": "replicas.test",
            "NAMESERVER": f"127.0.0.1:{fleet.dns.server_address[1]}",
        }
        variables |= {"GRPC_PORT": fleet.ports["grpc"], "GATEWAY_PORT": fleet.ports["gateway"]}
        flags = "-W", "-db", "-f", CHART / "files" / "balancer.cfg"  # as its image runs it
        haproxy = running(scratch, "haproxy", *flags, CONFIG_DIR=CHART / "files", **variables)
        self.process, self.log = fleet.stack.enter_context(haproxy), scratch / "haproxy.log"
        self.gateway = Gateway(f"http://{http}", self.grpc, self.process)

    def sees(self, replicas):
        wait_until(
            lambda: metric(self._status, "haproxy_backend_active_servers") == 2 * replicas
        )  # in two backends

    def calls(self):
        return metric(self._status, 'haproxy_backend_current_sessions{proxy="tritons"}')


class Fleet:
    def __init__(self, stack, scratch, bundle):
        program("haproxy")
        self.stack, self._scratch, self._bundle = stack, scratch, bundle
        self.ports = dict(zip(("grpc", "gateway", "metrics"), free_ports(3), strict=True))
        self._hosts, self.replicas = (f"127.0.0.{n}" for n in count(2)), {}
        self.dns = stack.enter_context(socketserver.UDPServer(("127.0.0.1", 0), Names))
        self.dns.hosts = set()
        threading.Thread(target=self.dns.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(self.dns.shutdown)
        self.balancer = Balancer(self, scratch)

    def start(self):
        """A replica that is not in the DNS yet."""
        host = next(self._hosts)
        flags = [
            f"--host={host}",
            f"--triton-host={host}",
            *(f"--{k}-port={port}" for k, port in self.ports.items()),
        ]
        flags += [f"--model={self._bundle.folder}", f"--slots={SLOTS}", "--profile=throughput"]
        self.replicas[host] = self.stack.enter_context(
            serving(*flags, f"--balancer={self.balancer.grpc}")
        )
        return host

    def pair(self):
        """Two idle replicas, and no others."""
        self.replicas = {
            host: replica
            for host, replica in self.replicas.items()
            if replica.process.poll() is None
        }
        while len(self.replicas) < 2:
            self.start()
        self.dns.hosts = set(self.replicas)
        self.balancer.sees(2)
        wait_until(lambda: self.each("slots_in_use") == [0, 0])
        return list(self.replicas)

    def metric(self, host, name):
        return metric(f"{host}:{self.ports['metrics']}", f"tritone_{name}")

    def each(self, name):
        return [self.metric(host, name) for host in self.replicas]


@pytest.fixture(scope="module")
def shared_fleet(bundle, tmp_path_factory):
    with ExitStack() as stack:
        yield Fleet(stack, tmp_path_factory.mktemp("fleet"), bundle)


@pytest.fixture
def fleet(shared_fleet):
    shared_fleet.pair()
    return shared_fleet


@pytest.fixture
def caller(fleet):
    """One connection to the balancer. It hides no failure by trying again."""
    with Client(fleet.balancer.grpc, retries=0) as client:
        yield client


def admitted(client, stack):
    """Opens a stream. What it returns has that speak a sentence, and gives the reason that it ended."""
    going = threading.Event()

    def text():
        yield FLUSH
        while not going.wait(0.2):
            yield ""
        yield SENTENCE

    def finish():
        going.set()
        chunks = list(stream)
        assert [word.text for chunk in chunks for word in chunk.words] == SENTENCE.split()
        return chunks[-1].reason

    stack.callback(going.set)
    stream = stack.enter_context(client.stream(text()))
    assert next(stream).flushed
    return finish


@contextmanager
def under_load(fleet, scratch, seconds):
    """Runs once both replicas have some of the load. Afterwards, what it gives holds the figures."""
    flags = [
        f"--url={fleet.balancer.grpc}",
        "--users=llm",
        "--rate=2",
        "--retries=4",
        "--warm-up=0",
    ]
    before, figures = fleet.each("audio_seconds_total")[:2], {}
    with subprocess.Popen(
        [TRITONE, "loadtest", *flags, f"--duration={seconds}", f"--json={scratch / 'load'}"]
    ):
        wait_until(
            lambda: all(
                a > b for a, b in zip(fleet.each("audio_seconds_total"), before, strict=False)
            ),
            120,
        )
        yield figures
    figures |= json.loads((scratch / "load").read_text())["runs"][0]
    figures["failures"].pop(SLOW, None)


def test_the_utterances_of_one_connection_go_to_the_least_busy(fleet, caller):
    with ExitStack() as stack:
        hold_slot(caller, stack)
        wait_until(lambda: sorted(fleet.each("slots_in_use")) == [0, 1])
        idle = min(fleet.replicas, key=lambda host: fleet.metric(host, "slots_in_use"))
        before = fleet.metric(idle, "streams_total")
        for _ in range(3):
            caller.speak("Hi.")
            wait_until(lambda: fleet.balancer.calls() == 1)
        wait_until(lambda: fleet.metric(idle, "streams_total") == before + 3)


def test_a_cancel_passes_through(fleet, caller):
    before = sum(fleet.each('endings_total{model="tts",reason="cancelled"}'))
    with caller.stream(f"{SENTENCE} " * 200) as stream:
        next(stream)
    wait_until(
        lambda: sum(fleet.each('endings_total{model="tts",reason="cancelled"}')) == before + 1
    )


def test_the_turns_of_one_websocket_reach_both_and_its_key_is_not_logged(fleet):
    with fleet.balancer.gateway.socket(f"/v1/stream?token={KEY}", additional_headers={}) as socket:
        for turn in "ab":
            send(socket, {"type": "start", "id": turn}, {"type": "flush", "id": turn})
            until(socket, "flushed")
        wait_until(lambda: fleet.each("slots_in_use") == [1, 1])
        for turn in "ab":
            send(socket, {"type": "text", "id": turn, "text": "Hi."}, {"type": "end", "id": turn})
            assert until(socket, "done")[-1]["reason"] == "complete"
    assert (
        httpx.get(
            f"{fleet.balancer.gateway.url}/v1/voices?token=x{KEY}", trust_env=False
        ).status_code
        == 401
    )
    assert KEY not in fleet.balancer.log.read_text()


def test_a_busy_retry_reaches_the_other_though_it_looks_busier(fleet, caller):
    with ExitStack() as stack:
        hold_slot(caller, stack)
        wait_until(lambda: sorted(fleet.each("slots_in_use")) == [0, 1])
        full = min(fleet.replicas, key=lambda host: fleet.metric(host, "slots_in_use"))
        unseen = stack.enter_context(Client(fleet.replicas[full].grpc, retries=0))
        with pytest.raises(BusyError):
            while True:
                hold_slot(unseen, stack)
        for _ in range(3):
            with pytest.raises(BusyError):
                caller.speak("Hi.")
            wait_until(lambda: fleet.balancer.calls() == 1)
            with Client(fleet.balancer.grpc, retries=1) as client:
                assert client.speak("Hi.").reason == "complete"
            wait_until(lambda: fleet.balancer.calls() == 1)


def test_only_the_calls_that_speech_needs_reach_triton(fleet):
    with grpc.insecure_channel(fleet.balancer.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        triton = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        assert triton.ModelReady(service_pb2.ModelReadyRequest(name="tts")).ready
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            triton.LogSettings(service_pb2.LogSettingsRequest())


def test_a_balancer_that_is_stopped_lets_its_streams_finish(fleet, tmp_path):
    (balancer := Balancer(fleet, tmp_path)).sees(2)
    with Client(balancer.grpc, retries=0) as client, ExitStack() as stack:
        finish = admitted(client, stack)
        balancer.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: balancer.calls() is None)  # it no longer listens
        assert finish() == "complete"
        assert balancer.process.wait(30) == 0  # though the connection is kept


def test_under_load_one_drains_and_another_joins_and_no_stream_fails(fleet, caller, tmp_path):
    (leaving, staying), joining = list(fleet.replicas), fleet.start()
    with ExitStack() as stack:
        finishes = [admitted(caller, stack) for _ in range(2)]
        wait_until(lambda: fleet.each("slots_in_use") == [1, 1, 0])
        with under_load(fleet, tmp_path, 8) as figures:
            fleet.replicas[leaving].process.terminate()
            fleet.balancer.sees(1)
            fleet.dns.hosts = {staying, joining}
            fleet.balancer.sees(2)
            assert [finish() for finish in finishes] == ["complete", "complete"]
            assert fleet.replicas[leaving].process.wait(60) == 0
    assert figures["failures"] == {} and figures["refused"] < figures["requests"]
    before = fleet.metric(joining, "streams_total")
    wait_until(lambda: caller.speak("Hi.") and fleet.metric(joining, "streams_total") > before)


def test_under_load_one_is_killed_and_only_its_own_streams_fail(fleet, caller, tmp_path):
    with ExitStack() as stack:
        lost = admitted(caller, stack)
        wait_until(lambda: sorted(fleet.each("slots_in_use")) == [0, 1])
        victim = max(fleet.replicas, key=lambda host: fleet.metric(host, "slots_in_use"))
        kept = admitted(caller, stack)
        with under_load(fleet, tmp_path, 5) as figures:
            fleet.replicas[victim].process.kill()
            fleet.replicas[victim].process.wait()
            fleet.balancer.sees(1)
            with pytest.raises(TritoneError, match="unavailable"):
                lost()
            assert kept() == "complete"
    failed = sum(figures["failures"].values())
    assert failed < SLOTS  # one of its slots was ours
    assert failed + figures["refused"] < figures["requests"]


def test_a_voice_added_on_one_replica_speaks_on_the_other(tiny_pocket, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path / "voices"))
    clip_samples(tmp_path / "clip.wav", 1.5)
    with ExitStack() as stack:
        fleet = Fleet(stack, tmp_path, tiny_pocket.bundle)
        fleet.pair()
        headers = {"authorization": f"Bearer {KEY}"}
        url, clip = (
            f"{fleet.balancer.gateway.url}/v1/voices/ada",
            (tmp_path / "clip.wav").read_bytes(),
        )
        httpx.put(
            url, content=clip, headers=headers, trust_env=False, timeout=60
        ).raise_for_status()
        for replica in fleet.replicas.values():
            with Client(replica.grpc) as client:
                assert client.speak("Hi.", voice="ada", seed=0).audio.any()
