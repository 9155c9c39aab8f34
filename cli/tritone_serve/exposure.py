"""Decides who can reach what: the gateway's addresses and rules, and the address of Triton."""

import ssl
import sys
from dataclasses import dataclass

from tritone_gateway.rules import Certificate, Rules, is_local

from .config import AccessConfig, ConfigError

_LOOPBACK = "127.0.0.1"
_HOW_TO_OPEN = "set TRITONE_API_KEYS or --api-key-file, or give --no-auth if anyone may call"


@dataclass(frozen=True)
class Exposure:
    """The addresses to bind, and the rules that the gateway holds its callers to."""

    gateway_host: str
    triton_host: str
    wyoming_host: str | None  # It is None where Wyoming is off.
    rules: Rules


def choose_exposure(access: AccessConfig, *, local: bool) -> Exposure:
    """Raises ConfigError if the gateway would be open to anyone, and nobody has said that it may.

    `local` says that the gateway was asked for alone, with no Triton.
    """
    _check(access)
    gateway_host = _gateway_host(access, local)
    origins = [origin.rstrip("/") for origin in access.allowed_origins]
    rules = Rules(
        keys=access.keys,
        origins=origins,
        max_connections=access.max_connections,
        max_requests=access.max_requests_per_minute,
        only_local=is_local(gateway_host),
    )
    return Exposure(gateway_host, _triton_host(access), _wyoming_host(access), rules)


def _check(access: AccessConfig) -> None:
    for key in access.keys:
        if not key.isascii() or not key.isprintable() or " " in key:
            raise ConfigError(
                "an API key must be printable ASCII with no spaces, so that a header can carry it"
            )
    if access.max_connections < 1 or access.max_requests_per_minute < 1:
        raise ConfigError("--max-connections and --max-requests must be at least 1")
    if access.wyoming_host and access.wyoming_port is None:
        raise ConfigError("--wyoming-host needs --wyoming-port")
    if access.certificate:
        _check_certificate(access.certificate)


def _gateway_host(access: AccessConfig, local: bool) -> str:
    if access.keys or access.no_auth or is_local(access.host):
        return access.host

    asked_for_gateway = access.gateway_port is not None or local
    if asked_for_gateway:
        raise ConfigError(
            f"the gateway will not listen on {access.host} with no key: {_HOW_TO_OPEN}"
        )

    # A command line that does not mention the gateway asks for Triton's ports, and for no more.
    print(
        f"tritone: the gateway listens on this machine alone. To open it, {_HOW_TO_OPEN}",
        file=sys.stderr,
    )
    return _LOOPBACK


def _triton_host(access: AccessConfig) -> str:
    if access.triton_host:
        return access.triton_host
    if access.keys:
        return _LOOPBACK  # Triton asks for no key, so its ports would be a way round them.
    return access.host


def _wyoming_host(access: AccessConfig) -> str | None:
    if access.wyoming_port is None:
        return None
    if access.wyoming_host:
        return access.wyoming_host

    is_open_to_anyone = access.no_auth and not access.keys
    if is_local(access.host) or is_open_to_anyone:
        return access.host
    print(
        "tritone: Wyoming takes no key, so it listens on this machine alone. "
        "To open it to a network that you trust, give --wyoming-host",
        file=sys.stderr,
    )
    return _LOOPBACK


def _check_certificate(certificate: Certificate) -> None:
    """The gateway would find a bad one only once the model has loaded."""

    def refuse_password() -> str:
        raise ConfigError("the key for TLS has a password: give one that has none")

    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate, password=refuse_password)
    except OSError as error:
        raise ConfigError(
            f"--tls-cert and --tls-key must be a certificate and its key, in PEM files: {error}"
        ) from None
