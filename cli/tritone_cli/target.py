"""The server that a measurement speaks to: the one at --url, or one of its own."""

from argparse import Namespace
from contextlib import ExitStack
from typing import NamedTuple

from tritone import Client
from tritone.wire import MODEL
from tritone_loadtest.gateway_client import client_for

from .errors import UsageError


class Target(NamedTuple):
    url: str
    model: str
    client: Client
    voice: str


def reach(args: Namespace, stack: ExitStack) -> Target:
    url, model, voice = args.url, args.model or MODEL, args.voice or "default"
    if url and (args.profile or args.inline_stages or args.no_inline_stages):
        raise UsageError(
            "--profile, --inline-stages and --no-inline-stages are for a server of its own: "
            "give them to `tritone serve`"
        )
    if not url:
        from tritone_backend.launcher.server import launch
        from tritone_build.bundler import build

        from .model import settings_for_this_machine

        bundle = build(args.model or "builtin", voices=[args.voice] if args.voice else [])
        settings = settings_for_this_machine(
            bundle=str(bundle.folder),
            profile=args.profile,
            inline_stages=args.inline_stages,
            no_inline_stages=args.no_inline_stages,
        )
        server = stack.enter_context(launch(settings))
        url, model, voice = (
            server.address(),
            MODEL,
            voice if bundle.family == "dsm" else bundle.voices[0],
        )
    return Target(url, model, stack.enter_context(client_for(url, model)), voice)
