"""The compose files, as Docker Compose itself reads them. No container is started."""

import json
import shutil

import pytest

from deploy.programs import DEPLOY, run
from tritone_cli.parser import build_parser


def services_in(file, *flags, **variables):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if run(*compose, "version", check=False).returncode:
        pytest.skip("needs Docker Compose")

    command = [*compose, "-f", DEPLOY / file, *flags, "config", "--format=json"]
    result = run(*command, variables=variables)
    return json.loads(result.stdout)["services"]


def test_compose_runs_one_server_on_the_port_and_gpu_given():
    services = services_in("compose.yaml", "-p", "second", MODEL="builtin", PORT="8101", GPU="1")

    server = services["tritone"]
    assert server["command"] == ["--model", "builtin"]
    assert server["ports"][0]["published"] == "8101"
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == ["1"]


def test_compose_puts_replicas_where_the_balancer_looks_and_publishes_only_the_gateway():
    profiles = ["--profile=cpu", "--profile=gpu"]
    services = services_in("compose.replicas.yaml", *profiles, TRITONE_API_KEYS="key")

    balancer = services.pop("balancer")
    published = [(port["host_ip"], port["target"]) for port in balancer["ports"]]
    assert published == [("127.0.0.1", 8080)]

    assert len(services) == 3
    for replica in services.values():
        assert replica["networks"]["default"]["aliases"] == [balancer["environment"]["REPLICAS"]]
        assert build_parser().parse_args(["serve", *replica["command"]]).balancer == "balancer:8001"
        assert "ports" not in replica
