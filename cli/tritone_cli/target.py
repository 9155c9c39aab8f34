"""The server that a measurement speaks to: the one at --url, or one that it starts for itself."""

import platform
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from tritone import TritoneError
from tritone.wire import MODEL

from . import extras, flags
from .errors import UsageError
from .model import bundle_with_voice, settings_for_this_machine

if TYPE_CHECKING:
    from tritone import Client

_DEFAULT_VOICE = "default"


class Target(NamedTuple):
    """A server, a client of it, and the model and the voice to ask it for."""

    url: str
    model: str
    client: "Client"
    voice: str


def add_target_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the server")
    group.add_argument(
        "--url",
        help="a running server: HOST:PORT, or its gateway by http:// or ws:// (default: start one)",
    )
    flags.add_model_or_served_name(group)
    flags.add_one_voice(group)
    flags.add_profile(group)
    flags.add_inline_stages(group)


def prefer_extras_for_target(args: Namespace) -> None:
    if not args.url:
        extras.prefer_for_model(args.model or "builtin")


@contextmanager
def open_target(args: Namespace) -> Iterator[Target]:
    if not args.url:
        with _own_server(args) as target:
            yield target
        return

    if args.profile or args.inline_stages or args.no_inline_stages:
        raise UsageError(
            "--profile, --inline-stages and --no-inline-stages are for a server of its own: "
            "give them to `tritone serve`"
        )
    with _connect(args.url, args.model or MODEL, args.voice) as target:
        yield target


def describe_server(args: Namespace) -> str:
    """For a report, which may be passed on. So it leaves out any password or query of a URL."""
    if not args.url:
        from tritone_backend.cores import cores

        machine = f"{cores()} cores of {platform.machine()}"
        profile = args.profile or "balanced"
        return f"its own, in the profile {profile}, sharing {machine} with the load"

    if "://" not in args.url:
        return args.url
    url = urlsplit(args.url)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def describe_model(args: Namespace, target: Target) -> str:
    from tritone_loadtest.gateway_client import GatewayClient

    try:
        if isinstance(target.client, GatewayClient):
            return target.client.model_name()
        status = target.client.status()
    except TritoneError:
        return "unknown"

    name = status.get("family", target.model) if args.url else args.model or "builtin"
    return f"{name}, bundle {status['bundle'][:12]}"


@contextmanager
def _own_server(args: Namespace) -> Iterator[Target]:
    from tritone_backend.launcher.server import launch

    bundle, voice = bundle_with_voice(args.model, args.voice)
    settings = settings_for_this_machine(
        bundle=str(bundle.folder),
        profile=args.profile,
        inline_stages=args.inline_stages,
        no_inline_stages=args.no_inline_stages,
    )
    with launch(settings) as server, _connect(server.address(), MODEL, voice) as target:
        yield target


@contextmanager
def _connect(url: str, model: str, voice: str | None) -> Iterator[Target]:
    from tritone_loadtest.gateway_client import client_for

    with client_for(url, model) as client:
        yield Target(url, model, client, voice or _DEFAULT_VOICE)
