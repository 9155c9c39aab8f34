"""From the flags that several commands share to a bundle, and to the settings that it runs with."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tritone_backend.bundle import Bundle
from tritone_backend.runtimes.hardware import choose, gpu_count
from tritone_backend.settings import Settings
from tritone_build.bundler import build

from .errors import UsageError


def bundle_of(args: Namespace) -> Bundle:
    bundle = build(args.model, codebooks=args.codebooks, voices=args.voice)
    if missing := [voice for voice in args.voice if bundle.family == "dsm" and voice not in bundle.voices]:
        raise UsageError(f"this model cannot take the voice {missing[0]!r}: its voices are {', '.join(bundle.voices)}")
    return bundle


def settings_for_this_machine(**asked: Any) -> Settings:
    with as_usage():
        settings = choose(Settings(**{name: value for name, value in asked.items() if value is not None}))
    if not (asked.get("runtime") or asked.get("device") or settings.on_gpu) and gpu_count():
        print("tritone: running on the CPU. To use this GPU: pip install 'tritone[tensorrt]'", file=sys.stderr)
    return settings


@contextmanager
def as_usage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(error) from None
