"""`tritone say`."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import tritone
from tritone import Chunk, wire
from tritone_cli.audio_out import choose_output
from tritone_cli.errors import UsageError
from tritone_cli.text_in import given_text


def run(args: Namespace) -> None:
    text = given_text(args)
    output = choose_output(args.output)
    with ExitStack() as stack:
        output(_checked(_speak(args, text, stack)))


def _speak(args: Namespace, text: Iterable[str], stack: ExitStack) -> Iterable[Chunk]:
    # Those that are not set are left out, because an older server may not know them.
    names = "voice", "seed", "language", "instruction", "speed", "normalize", "pronunciations"
    options = {name: value for name in names if (value := getattr(args, name)) is not None}
    if args.url:
        client = stack.enter_context(tritone.Client(args.url, model=args.model or wire.MODEL))
        return stack.enter_context(client.stream(text, **options))

    from tritone_backend.local.engine import LocalEngine
    from tritone_backend.options import Options
    from tritone_backend.voices.store import Voices
    from tritone_build.bundler import build
    from tritone_cli.model import settings_for_this_machine

    bundle = build(args.model or "builtin", voices=[args.voice] if args.voice else [])
    if large := bundle.family != "dsm":
        options["voice"] = bundle.voices[0]
    Options.check(options, Voices(bundle))  # before the seconds that a start takes
    # A CPU says a text in the built-in voice sooner than a GPU starts.
    device = "" if large else "cpu"
    settings = settings_for_this_machine(
        bundle=str(bundle.folder), slots=1, device=device, float32=args.float32
    )
    if not args.local:
        from tritone_backend.launcher.server import LaunchError, launch

        try:
            server = stack.enter_context(launch(settings, warm_up=False, voices=False))
            return stack.enter_context(
                stack.enter_context(tritone.Client(server.address())).stream(text, **options)
            )
        except LaunchError as error:
            print(
                f"tritone: {error}\ntritone: going on with the engine in this process",
                file=sys.stderr,
            )
    return stack.enter_context(
        stack.enter_context(LocalEngine(bundle, settings)).stream(text, **options)
    )


def _checked(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.reason not in (None, wire.COMPLETE):
            raise UsageError(f"the speech was cut short: {chunk.reason}")
        yield chunk
