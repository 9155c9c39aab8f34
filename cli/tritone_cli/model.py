"""From the flags that several commands share to a bundle, and to the settings that it runs with."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.runtimes.hardware import choose, why_on_cpu
from tritone_backend.settings import Settings
from tritone_backend.voices.store import find_name
from tritone_build.bundler import build

from .errors import UsageError


def bundle_of(args: Namespace) -> Bundle:
    bundle = build(args.model, codebooks=args.codebooks, voices=args.voice)
    for voice in args.voice:
        if bundle.family == "dsm" and not find_name(voice, bundle.voices):
            raise UsageError(
                f"this model cannot take the voice {voice!r}: its voices are {', '.join(bundle.voices)}"
            )
    return bundle


def settings_for_this_machine(**flags: Any) -> Settings:
    with as_usage():
        asked = Settings(**{name: value for name, value in flags.items() if value is not None})
        settings = choose(asked)
    notice = why_on_cpu(asked)
    if notice:
        print(f"tritone: {notice}", file=sys.stderr)
    return settings


@contextmanager
def as_usage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(error) from None
