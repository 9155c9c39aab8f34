"""The list of commands, and the parser that is put together from their flags."""

import importlib.metadata
from argparse import ArgumentParser
from types import ModuleType

from .commands import (
    bench,
    build,
    doctor,
    drain,
    loadtest,
    models,
    normalize,
    probe,
    pull,
    push,
    say,
    score,
    serve,
    soak,
    voices,
)

# `tritone --help` lists them in this order.
COMMANDS: dict[str, ModuleType] = {
    "say": say,
    "normalize": normalize,
    "serve": serve,
    "probe": probe,
    "drain": drain,
    "doctor": doctor,
    "models": models,
    "voices": voices,
    "build": build,
    "push": push,
    "pull": pull,
    "bench": bench,
    "loadtest": loadtest,
    "soak": soak,
    "score": score,
}


def build_parser() -> ArgumentParser:
    root = ArgumentParser(
        prog="tritone",
        description="Streaming text-to-speech on Triton.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=importlib.metadata.version("tritone"))

    subparsers = root.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        parser = subparsers.add_parser(
            name,
            help=command.SUMMARY,
            description=command.SUMMARY,
            allow_abbrev=False,
        )
        command.add_arguments(parser)
    return root
