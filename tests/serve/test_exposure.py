"""Which addresses `serve` would bind for its flags. Nothing here opens a public port."""

import pytest

from tritone_cli.commands.serve import access_config
from tritone_cli.parser import build_parser
from tritone_serve.config import ConfigError
from tritone_serve.exposure import choose_exposure

EVERYWHERE = "0.0.0.0"
LOOPBACK = "127.0.0.1"


def exposure_on_a_public_host(flags):
    args = build_parser().parse_args(["serve", f"--host={EVERYWHERE}", *flags])
    return choose_exposure(access_config(args), local=args.local)


@pytest.mark.parametrize(
    ("flags", "keys", "gateway_host", "triton_host"),
    [
        ([], "", LOOPBACK, EVERYWHERE),
        (["--no-auth"], "", EVERYWHERE, EVERYWHERE),
        ([], "test-key-1", EVERYWHERE, LOOPBACK),
        (["--triton-host=10.0.0.2"], "test-key-1", EVERYWHERE, "10.0.0.2"),
    ],
)
def test_a_public_host_opens_no_way_round_the_keys(
    monkeypatch, flags, keys, gateway_host, triton_host
):
    monkeypatch.setenv("TRITONE_API_KEYS", keys)

    exposure = exposure_on_a_public_host(flags)

    assert exposure.gateway_host == gateway_host
    assert exposure.triton_host == triton_host


@pytest.mark.parametrize("flag", ["--gateway-port=8080", "--local"])
def test_asking_for_a_public_gateway_with_no_key_is_refused(monkeypatch, flag):
    monkeypatch.setenv("TRITONE_API_KEYS", "")

    with pytest.raises(ConfigError, match="with no key"):
        exposure_on_a_public_host([flag])


@pytest.mark.parametrize(
    ("flags", "keys", "wyoming_host"),
    [
        ([], "", None),
        (["--wyoming-port=10200"], "", LOOPBACK),
        (["--wyoming-port=10200", "--no-auth"], "", EVERYWHERE),
        (["--wyoming-port=10200"], "test-key-1", LOOPBACK),
        (["--wyoming-port=10200", "--no-auth"], "test-key-1", LOOPBACK),
        (["--wyoming-port=10200", "--wyoming-host=10.0.0.2"], "test-key-1", "10.0.0.2"),
    ],
)
def test_wyoming_takes_no_key_so_it_is_public_only_when_asked(
    monkeypatch, flags, keys, wyoming_host
):
    monkeypatch.setenv("TRITONE_API_KEYS", keys)
    assert exposure_on_a_public_host(flags).wyoming_host == wyoming_host


@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_a_bad_certificate_is_refused_before_anything_starts(tmp_path, content):
    path = tmp_path / "certificate.pem"
    if content:
        path.write_text(content)
    with pytest.raises(ConfigError, match="must be a certificate and its key"):
        exposure_on_a_public_host([f"--tls-cert={path}"])
