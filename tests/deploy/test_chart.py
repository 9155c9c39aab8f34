"""The chart against a real API server, which runs no pod, and the compose files.

KEDA_CRDS names KEDA's folder `config/crd/bases`. Without it, the autoscaler is not submitted.
"""

import json
import os
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from deploy.programs import CHART, DEPLOY, GPU_VALUES, find_object, render, run, running
from helpers.support import TRITONE, free_ports, tritone, wait_until
from tritone_cli.arguments import parser

CPU = ["--set=image=tritone,noAuth=true"]
SECOND_GPU = {"name": "NVIDIA L4", "nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-L4"}}
PEAK = {"timezone": "Europe/Paris", "start": "45 8 * * 1-5", "end": "0 18 * * 1-5", "replicas": 10}
GPU = [
    GPU_VALUES,
    f"--set-json=gpus[1]={json.dumps(SECOND_GPU)},autoscaling.schedule={json.dumps([PEAK])}",
]
VALUES = pytest.mark.parametrize("values", [CPU, GPU], ids=["cpu", "gpu"])


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """The namespace `speech` enforces the `restricted` Pod Security standard."""
    scratch, (store, peer, port) = tmp_path_factory.mktemp("cluster"), free_ports(3)
    store, peer = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peer}"
    (scratch / "tokens").write_text("test-token,admin,1,system:masters\n")
    run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", scratch / "key")

    def call(*args, objects=None, check=True):
        server = (
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={scratch / 'apiserver.crt'}",
        )
        flags = (
            *server,
            "--token=test-token",
            f"--cache-dir={scratch / 'kube'}",
            "--namespace=speech",
        )
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return run("kubectl", *flags, *args, input=listed, check=check)

    etcd = [f"--{flag}-client-urls={store}" for flag in ("listen", "advertise")]
    etcd += [f"--listen-peer-urls={peer}", "--unsafe-no-fsync"]
    api = [
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--cert-dir=.",
    ]
    api += [
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--token-auth-file=tokens",
    ]
    api += [
        "--service-account-key-file=key",
        "--service-account-signing-key-file=key",
        "--service-account-issuer=test",
    ]
    with ExitStack() as stack:
        stack.enter_context(running(scratch, "etcd", *etcd))
        stack.enter_context(
            running(scratch, "kube-apiserver", *api, "--service-cluster-ip-range=10.0.0.0/24")
        )
        wait_until(
            lambda: time.sleep(0.5) or call("get", "--raw=/readyz", check=False).returncode == 0,
            120,
        )
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": "speech", "labels": labels},
        }
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        call("create", "-f-", objects=[namespace, account])
        if folder := os.environ.get("KEDA_CRDS"):
            call("create", "-f", folder)
            call("wait", "--for=condition=Established", "crd", "--all")
        yield call


def submit(kubectl, objects, check=True):
    return kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f-", objects=objects, check=check
    )


def pods(objects):
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": o["metadata"]["name"]},
            "spec": template["spec"],
        }
        for o in objects
        if (template := o.get("spec", {}).get("template"))
    ]


def container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


@VALUES
def test_helm_lint_passes(values):
    run("helm", "lint", "--strict", CHART, *values)


@VALUES
def test_an_api_server_accepts_the_chart(kubectl, values):
    objects = [o for o in render(*values) if o["kind"] not in ("ScaledObject", "PodMonitor")]
    assert submit(kubectl, objects).stdout.count("created") == len(objects) >= 10


@pytest.mark.skipif(
    not os.environ.get("KEDA_CRDS"), reason="name the folder of KEDA's definitions in KEDA_CRDS"
)
def test_it_accepts_the_autoscaler_by_kedas_definitions(kubectl):
    scaler = find_object(render(*GPU), "ScaledObject", "replica")
    submit(kubectl, [scaler])
    scaler["spec"]["advanced"]["misspelt"] = True
    assert "unknown field" in submit(kubectl, [scaler], check=False).stderr


@pytest.mark.parametrize(
    ("cache", "count"), [("type=none", 5), ("type=claim,nodeCache.claim=nodes", 7)]
)
def test_without_a_host_path_every_pod_is_restricted(kubectl, cache, count):
    assert (
        submit(kubectl, pods(render(*GPU, f"--set=nodeCache.{cache}"))).stdout.count("created")
        == count
    )


def test_a_host_path_is_refused_by_pod_security_only_where_it_is_mounted(kubectl):
    result = submit(kubectl, pods(render(*GPU)), check=False)
    assert (
        result.stderr.count('restricted volume type "hostPath"') == 3
        and result.stdout.count("created") == 4
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("image=", "build deploy/Dockerfile"),
        ("secrets.keys=", "one of secrets.keys"),
        ("noAuth=true", "one of secrets.keys"),
        ("nodeCache.type=disk", "hostPath, claim or none"),
        ("autoscaling.min=0", "at least 1"),
    ],
)
def test_values_that_cannot_work_are_named(setting, message):
    assert (
        message
        in run("helm", "template", CHART, GPU_VALUES, f"--set={setting}", check=False).stderr
    )


@VALUES
def test_a_replicas_flags_are_those_of_serve(values):
    objects = render(*values, "--set=drainSeconds=300")
    replicas = find_object(objects, "Deployment", "replica")
    args = parser().parse_args(["serve", *container(replicas)["args"]])
    assert (
        args.drain_timeout
        == 300
        < replicas["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
    )
    assert (
        args.balancer
        == f"voice-grpc:{find_object(objects, 'Service', 'grpc')['spec']['ports'][0]['port']}"
    )
    assert (args.device == "cuda") == (
        "nvidia.com/gpu" in container(replicas)["resources"].get("limits", {})
    )


def test_the_compile_and_fetch_pods_commands_run_on_a_pinned_model(bundle, tmp_path):
    """With no GPU, the first compiles nothing, and the second finds no engines."""
    tritone("push", bundle.folder, origin := (tmp_path / "origin").as_uri()).check_returncode()
    objects = render(*GPU, f"--set=model={origin}@{bundle.sha256},clusterCache.origin=")

    def start(kind, component):
        pod = container(find_object(objects, kind, component))
        command = [part.replace("/tmp/", f"{tmp_path}/") for part in pod["command"]]
        variables = {variable["name"]: variable["value"] for variable in pod.get("env", [])}
        variables |= {
            "TRITONE_HOME": tmp_path / component,
            "PATH": f"{Path(TRITONE).parent}:{os.defpath}",
        }
        return running(tmp_path, *command, *pod["args"], HOME=tmp_path, **variables)

    with start("Job", "compile-0") as job:
        assert job.wait(120) == 0, (tmp_path / "bash.log").read_text()
    with start("DaemonSet", "fetch-0") as fetch:
        wait_until(lambda: fetch.poll() is not None or (tmp_path / "fetched").exists(), 120)
        assert fetch.poll() is None and list((tmp_path / "fetch-0").rglob("manifest.json"))
        fetch.terminate()
        assert fetch.wait(30) == 0


def test_publishing_the_gateway_opens_no_way_to_triton():
    objects = render(*GPU, "--set=balancer.serviceType=LoadBalancer")
    published = [
        o["spec"]["ports"] for o in objects if o["kind"] == "Service" and "type" in o["spec"]
    ]
    assert published == [[{"name": "http", "port": 8080}]]
    for component, caller in ("balancer", "replica"), ("replica", "balancer"):
        rules = find_object(objects, "NetworkPolicy", component)["spec"]["ingress"]
        peers = [peer for rule in rules if {"port": 8001} in rule["ports"] for peer in rule["from"]]
        assert peers == [
            {"podSelector": find_object(objects, "Deployment", caller)["spec"]["selector"]}
        ]


def compose(file, *flags, **variables):
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if run(*command, "version", check=False).returncode:
        pytest.skip("needs Docker Compose")
    return json.loads(
        run(
            *command, "-f", DEPLOY / file, *flags, "config", "--format=json", variables=variables
        ).stdout
    )


def test_compose_runs_one_server_on_the_port_and_gpu_given():
    server = compose("compose.yaml", "-p", "second", MODEL="builtin", PORT="8101", GPU="1")[
        "services"
    ]["tritone"]
    assert server["command"] == ["--model", "builtin"] and server["ports"][0]["published"] == "8101"
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["1"]


def test_compose_puts_replicas_where_the_balancer_looks_and_publishes_only_the_gateway():
    services = compose(
        "compose.replicas.yaml", "--profile=cpu", "--profile=gpu", TRITONE_API_KEYS="key"
    )["services"]
    balancer = services.pop("balancer")
    assert [(port["host_ip"], port["target"]) for port in balancer["ports"]] == [
        ("127.0.0.1", 8080)
    ]
    assert len(services) == 3
    for replica in services.values():
        assert replica["networks"]["default"]["aliases"] == [balancer["environment"]["REPLICAS"]]
        assert parser().parse_args(["serve", *replica["command"]]).balancer == "balancer:8001"
        assert "ports" not in replica
