"""The chart, against a real API server that runs no pod.

KEDA_CRDS names KEDA's folder `config/crd/bases`. Without it, the autoscaler is not submitted.
"""

import base64
import json
import os
from pathlib import Path

import pytest

from deploy.cluster import running_cluster
from deploy.programs import CHART, GPU_VALUES, find_object, render, run, running
from helpers.support import TRITONE, tritone, wait_until
from tritone_cli.parser import build_parser

SECOND_GPU = {"name": "NVIDIA L4", "nodeSelector": {"nvidia.com/gpu.product": "NVIDIA-L4"}}
PEAK = {"timezone": "Europe/Paris", "start": "45 8 * * 1-5", "end": "0 18 * * 1-5", "replicas": 10}

CPU = ["--set=image=tritone,noAuth=true"]
GPU = [
    GPU_VALUES,
    f"--set-json=gpus[1]={json.dumps(SECOND_GPU)},autoscaling.schedule={json.dumps([PEAK])}",
]
on_cpu_and_gpu = pytest.mark.parametrize("values", [CPU, GPU], ids=["cpu", "gpu"])

OPERATORS_KINDS = ("ScaledObject", "PodMonitor")  # A bare API server does not know these.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def pods(objects):
    """A pod for each workload, as its controller would make one."""
    found = []
    for workload in objects:
        template = workload.get("spec", {}).get("template")
        if template:
            metadata = {"name": workload["metadata"]["name"]}
            spec = template["spec"]
            found.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return found


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def container(workload):
    return pod_spec(workload)["containers"][0]


@on_cpu_and_gpu
def test_helm_lint_passes(values):
    result = run("helm", "lint", "--strict", CHART, *values)

    assert "0 chart(s) failed" in result.stdout


@on_cpu_and_gpu
def test_an_api_server_accepts_the_chart(cluster, values):
    objects = [each for each in render(*values) if each["kind"] not in OPERATORS_KINDS]

    result = cluster.submit(objects)

    assert len(objects) >= 10
    assert result.stdout.count("created") == len(objects)


@pytest.mark.skipif(
    not os.environ.get("KEDA_CRDS"), reason="name the folder of KEDA's definitions in KEDA_CRDS"
)
def test_it_accepts_the_autoscaler_by_kedas_definitions(cluster):
    scaler = find_object(render(*GPU), "ScaledObject", "replica")
    cluster.submit([scaler])

    scaler["spec"]["advanced"]["misspelt"] = True
    assert "unknown field" in cluster.submit([scaler], check=False).stderr


@pytest.mark.parametrize(
    ("cache", "count"), [("type=none", 5), ("type=claim,nodeCache.claim=nodes", 7)]
)
def test_without_a_host_path_every_pod_is_restricted(cluster, cache, count):
    objects = render(*GPU, f"--set=nodeCache.{cache}")

    result = cluster.submit(pods(objects))

    assert result.stdout.count("created") == count


def test_a_host_path_is_refused_by_pod_security_only_where_it_is_mounted(cluster):
    result = cluster.submit(pods(render(*GPU)), check=False)

    assert result.stderr.count('restricted volume type "hostPath"') == 3
    assert result.stdout.count("created") == 4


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
    result = run("helm", "template", CHART, GPU_VALUES, f"--set={setting}", check=False)

    assert message in result.stderr


@on_cpu_and_gpu
def test_a_replicas_flags_are_those_of_serve(values):
    objects = render(*values, "--set=drainSeconds=300")
    replicas = find_object(objects, "Deployment", "replica")

    args = build_parser().parse_args(["serve", *container(replicas)["args"]])

    assert args.drain_timeout == 300
    assert pod_spec(replicas)["terminationGracePeriodSeconds"] > 300

    grpc_port = find_object(objects, "Service", "grpc")["spec"]["ports"][0]["port"]
    assert args.balancer == f"voice-grpc:{grpc_port}"

    claims_a_gpu = "nvidia.com/gpu" in container(replicas)["resources"].get("limits", {})
    assert (args.device == "cuda") == claims_a_gpu


def test_the_pods_that_run_our_image_take_a_runtime_class_labels_and_variables(cluster):
    variable = {"name": "AWS_REGION", "value": "eu-west-1"}
    objects = render(
        *GPU,
        "--set=runtimeClassName=nvidia,podLabels.identity=true",
        f"--set-json=env={json.dumps([variable])}",
    )
    workloads = [
        find_object(objects, "Deployment", "replica"),
        find_object(objects, "Job", "compile-0"),
        find_object(objects, "DaemonSet", "fetch-0"),
    ]

    for workload in workloads:
        assert pod_spec(workload)["runtimeClassName"] == "nvidia"
        assert workload["spec"]["template"]["metadata"]["labels"]["identity"] == "true"
        assert variable in container(workload)["env"]
    assert cluster.submit(workloads).stdout.count("created") == 3


@pytest.mark.parametrize("args", [["--slots", 8, "--profile", "latency"], ["--slots=8", "--local"]])
def test_engines_are_compiled_for_the_slots_that_args_gives_the_replicas(args):
    job = find_object(render(*GPU, f"--set-json=args={json.dumps(args)}"), "Job", "compile-0")

    assert build_parser().parse_args(["build", *container(job)["args"]]).slots == 8


def test_a_model_on_a_web_server_is_fetched_but_nothing_is_pushed_to_it():
    kinds = {each["kind"] for each in render(*GPU, "--set=model=https://models.example/voice")}

    assert "DaemonSet" in kinds
    assert "Job" not in kinds


def running_here(workload, scratch, home):
    """Runs a workload's container as a process, with `scratch` in place of its /tmp."""
    spec = container(workload)
    command = [part.replace("/tmp/", f"{scratch}/") for part in spec["command"]]

    variables = {variable["name"]: variable["value"] for variable in spec.get("env", [])}
    variables["TRITONE_HOME"] = home
    variables["PATH"] = f"{Path(TRITONE).parent}:{os.defpath}"
    return running(scratch, *command, *spec["args"], HOME=scratch, **variables)


def test_the_compile_and_fetch_pods_commands_run_on_a_pinned_model(bundle, tmp_path):
    """With no GPU, the first compiles nothing, and the second finds no engines."""
    origin = (tmp_path / "origin").as_uri()
    tritone("push", bundle.folder, origin).check_returncode()
    objects = render(*GPU, f"--set=model={origin}@{bundle.sha256},clusterCache.origin=")

    compiling = find_object(objects, "Job", "compile-0")
    with running_here(compiling, tmp_path, home=tmp_path / "compile") as job:
        assert job.wait(120) == 0, (tmp_path / "bash.log").read_text()

    fetching = find_object(objects, "DaemonSet", "fetch-0")
    with running_here(fetching, tmp_path, home=tmp_path / "fetch") as daemon:
        wait_until(lambda: daemon.poll() is not None or (tmp_path / "fetched").exists(), 120)
        assert daemon.poll() is None
        assert list((tmp_path / "fetch").rglob("manifest.json"))

        daemon.terminate()
        assert daemon.wait(30) == 0


def allowed_to_call_grpc(objects, component):
    peers = []
    for rule in find_object(objects, "NetworkPolicy", component)["spec"]["ingress"]:
        if {"port": 8001} in rule["ports"]:
            peers += rule["from"]
    return peers


def pods_of(objects, component):
    return {"podSelector": find_object(objects, "Deployment", component)["spec"]["selector"]}


def test_publishing_the_gateway_opens_no_way_to_triton():
    objects = render(*GPU, "--set=balancer.serviceType=LoadBalancer")

    services = [each["spec"] for each in objects if each["kind"] == "Service"]
    published = [service["ports"] for service in services if "type" in service]
    assert published == [[{"name": "http", "port": 8080}]]

    assert allowed_to_call_grpc(objects, "balancer") == [pods_of(objects, "replica")]
    assert allowed_to_call_grpc(objects, "replica") == [pods_of(objects, "balancer")]


def test_a_lexicon_reaches_the_replicas_and_a_change_restarts_them(cluster, tmp_path):
    def rendered(text):
        (tmp_path / "lexicon.txt").write_text(text, "utf-8")
        objects = render(*CPU, f"--set-file=lexicon={tmp_path / 'lexicon.txt'}")
        return objects, find_object(objects, "Deployment", "replica")

    text = "Café=cah fay\n{{ x }}=y\n"
    objects, replicas = rendered(text)
    _, changed = rendered("a=b\n")

    args = build_parser().parse_args(["serve", *container(replicas)["args"]])
    mounts = {mount["mountPath"]: mount["name"] for mount in container(replicas)["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in pod_spec(replicas)["volumes"]}
    map_name = volumes[mounts[str(args.lexicon.parent)]]["configMap"]["name"]
    config_map = find_object(objects, "ConfigMap", "lexicon")

    assert map_name == config_map["metadata"]["name"]
    assert base64.b64decode(config_map["binaryData"][args.lexicon.name]).decode() == text
    assert changed["spec"]["template"]["metadata"] != replicas["spec"]["template"]["metadata"]
    assert cluster.submit([config_map, replicas]).stdout.count("created") == 2
