"""Real replicas behind HAProxy, with the chart's configuration.

As pods do, the replicas differ by address and not by port.
"""

import itertools
import re
import socketserver
import struct
import threading
from dataclasses import dataclass
from ipaddress import ip_address

from deploy.programs import CHART, program, running
from helpers.serving import Gateway, serving
from helpers.support import free_ports, wait_until
from tritone_loadtest.soak.usage import scrape

SLOTS = 3


class NameServer(socketserver.UDPServer):
    """A DNS server that answers every question with the addresses in `hosts`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), NameHandler)
        self.hosts = []
        self.address = f"127.0.0.1:{self.server_address[1]}"


class NameHandler(socketserver.BaseRequestHandler):
    """The answer to one DNS query."""

    HEADER_BYTES = 12
    NO_ERROR = 0x8180
    # The name in the question, type A, class IN, a life of one second, and four bytes of data.
    RECORD_HEADER = struct.pack("!HHHIH", 0xC00C, 1, 1, 1, 4)

    def handle(self):
        query, sender = self.request
        hosts = self.server.hosts

        query_id = query[:2]
        end_of_name = query.index(0, self.HEADER_BYTES) + 1
        question = query[self.HEADER_BYTES : end_of_name + 4]  # Its type and class follow the name.

        response = query_id + struct.pack("!5H", self.NO_ERROR, 1, len(hosts), 0, 0) + question
        for host in hosts:
            response += self.RECORD_HEADER + ip_address(host).packed
        sender.sendto(response, self.client_address)


@dataclass(eq=False)
class Replica:
    """One `tritone serve` of a fleet."""

    host: str
    server: Gateway

    @property
    def process(self):
        return self.server.process

    def metrics(self):
        return scrape(self.server.metrics)

    def metric(self, name):
        return self.metrics()[name]


class Balancer:
    """An HAProxy that finds a fleet's replicas through its name server."""

    def __init__(self, fleet, scratch):
        self.grpc, http, self._status = [f"127.0.0.1:{port}" for port in free_ports(3)]
        haproxy = running(
            scratch,
            "haproxy",
            *["-W", "-db", "-f", CHART / "files" / "balancer.cfg"],  # Its image runs it so.
            CONFIG_DIR=CHART / "files",
            GRPC_BIND=self.grpc,
            HTTP_BIND=http,
            STATUS_BIND=self._status,
            GRACE_SECONDS=1,
            REPLICAS="replicas.test",
            NAMESERVER=fleet.dns.address,
            GRPC_PORT=fleet.grpc_port,
            GATEWAY_PORT=fleet.gateway_port,
        )
        self.process = fleet.stack.enter_context(haproxy)
        self.log = scratch / "haproxy.log"
        self.gateway = Gateway(f"http://{http}", self.grpc, self.process)

    def is_listening(self):
        return bool(self._metrics())

    def wait_for_replicas(self, count):
        """Waits until it counts this many as ready, both for gRPC and for the gateway."""

        def has_them():
            metrics = self._metrics()
            tritons = metrics.get("active_servers.tritons")
            gateways = metrics.get("active_servers.gateways")
            return tritons == gateways == count

        wait_until(has_them)

    def wait_for_address(self, host):
        """Waits until it has taken this address from the DNS, for gRPC."""
        change = re.compile(rf"tritons/\w+ changed its IP from \S+ to {re.escape(host)} ")
        wait_until(lambda: change.search(self.log.read_text()))

    def wait_for_calls(self, count):
        """Waits until this many gRPC calls are open. A call outlives its stream for a moment."""
        wait_until(lambda: self._metrics().get("current_sessions.tritons") == count)

    def _metrics(self):
        try:
            return scrape(self._status, prefix="haproxy_backend_", split_by=["proxy"])
        except ConnectionError:
            return {}


class Fleet:
    """A balancer, its name server and its replicas, which all end when `stack` closes."""

    def __init__(self, stack, scratch, bundle, *serve_flags):
        program("haproxy")
        self.stack = stack
        self.replicas = []
        self.grpc_port, self.gateway_port = free_ports(2)
        self._serve_flags = [f"--model={bundle.folder}", *serve_flags]
        self._hosts = (f"127.0.0.{number}" for number in itertools.count(2))

        self.dns = stack.enter_context(NameServer())
        threading.Thread(target=self.dns.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(self.dns.shutdown)

        self.balancer = Balancer(self, scratch)

    def start_replica(self):
        """Starts a replica that is not in the DNS yet."""
        host = next(self._hosts)
        server = serving(
            *self._serve_flags,
            f"--host={host}",
            f"--triton-host={host}",
            f"--grpc-port={self.grpc_port}",
            f"--gateway-port={self.gateway_port}",
            f"--slots={SLOTS}",
            "--profile=throughput",
            f"--balancer={self.balancer.grpc}",
        )
        replica = Replica(host, self.stack.enter_context(server))
        self.replicas.append(replica)
        return replica

    def publish(self, *replicas):
        """Puts these replicas in the DNS, and no others."""
        self.dns.hosts = [replica.host for replica in replicas]

    def make_idle_pair(self):
        """Replaces the replicas that have stopped, and waits until two are ready and idle."""
        self.replicas = [replica for replica in self.replicas if replica.process.poll() is None]
        while len(self.replicas) < 2:
            self.start_replica()

        self.publish(*self.replicas)
        self.balancer.wait_for_replicas(2)
        self.balancer.wait_for_calls(0)
        wait_until(lambda: self.each("slots_in_use") == [0, 0])

    def each(self, metric):
        return [replica.metric(metric) for replica in self.replicas]

    def total(self, metric):
        return sum(self.each(metric))

    def busy_and_idle(self):
        """The replica of a pair that has the only open stream, and then the other."""
        wait_until(lambda: sorted(self.each("slots_in_use")) == [0, 1])
        idle, busy = sorted(self.replicas, key=lambda replica: replica.metric("slots_in_use"))
        return busy, idle
