"""A real Kubernetes API server on loopback. It validates objects, and runs no pod."""

import json
import os
import time
from contextlib import contextmanager

from deploy.programs import run, running
from helpers.support import free_ports, wait_until

TOKEN = "test-token"
NAMESPACE = "speech"


class Cluster:
    """A way to run `kubectl` against that server, in the namespace `speech`."""

    def __init__(self, scratch, port):
        self._flags = [
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={scratch / 'apiserver.crt'}",
            f"--token={TOKEN}",
            f"--cache-dir={scratch / 'kube'}",
            f"--namespace={NAMESPACE}",
        ]

    def kubectl(self, *args, objects=None, check=True):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return run("kubectl", *self._flags, *args, input=listed, check=check)

    def submit(self, objects, check=True):
        """Has the server validate and admit the objects, without storing them."""
        flags = ["--dry-run=server", "--validate=strict", "-f-"]
        return self.kubectl("create", *flags, objects=objects, check=check)

    def is_ready(self):
        time.sleep(0.5)  # Each try starts a process, which would slow the server's own start.
        return self.kubectl("get", "--raw=/readyz", check=False).returncode == 0


@contextmanager
def running_cluster(scratch):
    """Its namespace enforces the `restricted` Pod Security standard."""
    store_port, peer_port, api_port = free_ports(3)
    store = f"http://127.0.0.1:{store_port}"
    (scratch / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", scratch / "key")

    etcd = running(
        scratch,
        "etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
        "--unsafe-no-fsync",
    )
    api_server = running(
        scratch,
        "kube-apiserver",
        f"--etcd-servers={store}",
        f"--secure-port={api_port}",
        "--bind-address=127.0.0.1",
        "--cert-dir=.",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--token-auth-file=tokens",
        "--service-account-key-file=key",
        "--service-account-signing-key-file=key",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.0.0.0/24",
    )

    with etcd, api_server:
        cluster = Cluster(scratch, api_port)
        wait_until(cluster.is_ready, 120)
        _prepare(cluster)
        yield cluster


def _prepare(cluster):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": NAMESPACE, "labels": labels},
    }
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    cluster.kubectl("create", "-f-", objects=[namespace, account])

    keda_definitions = os.environ.get("KEDA_CRDS")
    if keda_definitions:
        cluster.kubectl("create", "-f", keda_definitions)
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
