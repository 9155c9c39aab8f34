"""`tritone say`: speaks one text, to the speakers or to a file."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import tritone
from tritone import Chunk, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.launcher.binary import LaunchError
from tritone_backend.settings import Settings
from tritone_backend.text.lexicon_file import read_lexicon
from tritone_cli import extras, flags
from tritone_cli.audio_out import choose_output
from tritone_cli.errors import UsageError
from tritone_cli.model import bundle_with_voice, lexicon_setting, settings_for_this_machine
from tritone_cli.text_in import given_text

if TYPE_CHECKING:
    from tritone import Client
    from tritone_backend.local.engine import LocalEngine

SUMMARY = "Speak a text. Starts a Triton of its own, unless given --url or --local."

# The flags that are passed on as a stream's options, under the same names.
_OPTIONS = (
    "voice",
    "seed",
    "language",
    "instruction",
    "speed",
    "volume",
    "exact",
    "normalize",
    "pronunciations",
)


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_text(parser, default_language="the model's")
    parser.add_argument(
        "--no-normalize",
        dest="normalize",
        action="store_false",
        default=None,
        help="give the model the text as it is written, with no numbers or symbols spelled out",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="write this WAV file, or - for standard output (default: play on the speakers)",
    )

    speech = parser.add_argument_group("how it sounds")
    flags.add_one_voice(speech)
    speech.add_argument(
        "--speed",
        type=float,
        help="how fast to speak, from 0.25 to 4 (default: 1)",
    )
    speech.add_argument(
        "--volume",
        type=float,
        help="how loud to speak, from 0 to 2 (default: 1)",
    )
    speech.add_argument(
        "--instruction",
        help="for Qwen3-TTS 1.7B: how to speak, or the voice to make up",
    )
    speech.add_argument(
        "--exact",
        action="store_true",
        default=None,
        help="for Kokoro: decode each sentence whole, as its own package does, and do not stream",
    )
    speech.add_argument("--seed", type=int, help="the same seed gives the same speech")

    server = parser.add_argument_group("what speaks it")
    where = server.add_mutually_exclusive_group()
    where.add_argument("--url", metavar="HOST:PORT", help="use this running server")
    where.add_argument(
        "--local",
        action="store_true",
        help="run the engine in this process, without Triton",
    )
    flags.add_model_or_served_name(server)
    flags.add_float32(server)


def run(args: Namespace) -> None:
    is_builtin = args.model in (None, "", "builtin")
    if not args.url and not is_builtin:
        extras.prefer_for_model(args.model)

    text = given_text(args)
    output = choose_output(args.output)
    options = _given_options(args)

    with ExitStack() as stack:
        speaker: Client | LocalEngine
        if args.url:
            speaker = stack.enter_context(tritone.Client(args.url, model=args.model or wire.MODEL))
        else:
            bundle, voice = bundle_with_voice(args.model, args.voice)
            if voice is not None:
                options["voice"] = voice
            _check_options(options, bundle)
            speaker = _start_speaker(args, bundle, stack)

        with speaker.stream(text, **options) as chunks:
            output(_fail_if_cut_short(chunks))


def _given_options(args: Namespace) -> dict[str, Any]:
    """Options that were not given are left out, because an older server may not know them."""
    options = {}
    for name in _OPTIONS:
        value = getattr(args, name)
        if value is not None:
            options[name] = value

    if args.lexicon and args.url:  # A running server takes it as this stream's own.
        options["pronunciations"] = _under_own(
            read_lexicon(args.lexicon), args.pronunciations or {}
        )
    return options


def _under_own(lexicon: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    replaced = {written.casefold() for written in own}
    kept = {
        written: said for written, said in lexicon.items() if written.casefold() not in replaced
    }
    return kept | own


def _check_options(options: dict[str, Any], bundle: Bundle) -> None:
    """The engine would refuse the same options, but only after seconds of starting."""
    from tritone_backend.options import Options
    from tritone_backend.voices.catalog import Voices

    Options.check(options, Voices(bundle))


def _start_speaker(args: Namespace, bundle: Bundle, stack: ExitStack) -> "Client | LocalEngine":
    """A client of a Triton of our own, or the engine in this process. `stack` stops either."""
    from tritone_backend.local.engine import LocalEngine

    settings = _settings(args, bundle)
    if not args.local:
        from tritone_backend.launcher.server import launch  # it loads gRPC

        try:
            server = stack.enter_context(launch(settings, warm_up=False, voices=False))
            return stack.enter_context(tritone.Client(server.address()))
        except LaunchError as error:
            print(f"tritone: {error}", file=sys.stderr)
            print("tritone: going on with the engine in this process", file=sys.stderr)
    return stack.enter_context(LocalEngine(bundle, settings))


def _settings(args: Namespace, bundle: Bundle) -> Settings:
    from tritone_backend.families.registry import has_fixed_voice

    # A model with a fixed voice is small: a CPU has said the text before a GPU would have started.
    device = "cpu" if has_fixed_voice(bundle) else ""
    return settings_for_this_machine(
        bundle=str(bundle.folder),
        slots=1,
        device=device,
        float32=args.float32,
        lexicon=lexicon_setting(args.lexicon),
    )


def _fail_if_cut_short(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.reason not in (None, wire.COMPLETE):
            raise UsageError(f"the speech was cut short: {chunk.reason}")
        yield chunk
