"""`tritone say`: speaks one text to the speakers or to a file, or a batch of texts to a folder."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tritone
from tritone import wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.launcher.binary import LaunchError
from tritone_backend.settings import Settings
from tritone_backend.text.lexicon_file import read_lexicon
from tritone_cli import extras, flags
from tritone_cli.audio_files import FORMATS_BY_EXTENSION
from tritone_cli.audio_out import choose_output, fail_if_cut_short
from tritone_cli.batch.entries import read_entries
from tritone_cli.batch.folder import Folder
from tritone_cli.batch.run import Batch, BatchSettings
from tritone_cli.errors import UsageError, check_outputs
from tritone_cli.model import bundle_with_voice, lexicon_setting, settings_for_this_machine
from tritone_cli.subtitles import Subtitles, kind_of
from tritone_cli.text_in import given_text

if TYPE_CHECKING:
    from tritone import Client
    from tritone_backend.local.engine import LocalEngine

SUMMARY = "Speak a text. Starts a Triton of its own, unless given --url or --local."

_DEFAULT_JOBS = 4
_MAX_JOBS = 256
_ANY_LOAD = 1000  # Our own server has no other callers to keep real-time.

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
    source = flags.add_text(parser, default_language="the model's")
    source.add_argument(
        "--batch",
        type=Path,
        metavar="FILE",
        help="speak each text of this file into the folder -o: a text on each line, or CSV or JSON "
        "Lines with `name` and `text`. A second run does only what is missing or has changed",
    )
    parser.add_argument(
        "--no-normalize",
        dest="normalize",
        action="store_false",
        default=None,
        help="give the model the text as it is written, with no numbers or symbols spelled out",
    )
    _add_output_flags(parser.add_argument_group("where it goes"))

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


def _add_output_flags(group: flags.Parser) -> None:
    group.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help=f"write this file, in its extension's format ({', '.join(FORMATS_BY_EXTENSION)}), "
        "or - for WAV on standard output (default: play on the speakers)",
    )
    group.add_argument(
        "--sample-rate",
        type=int,
        metavar="HZ",
        help="the file's rate (default: the model's, or 8000 for ulaw and alaw)",
    )
    group.add_argument(
        "--subtitles",
        metavar="OUT",
        help="also write this .srt or .vtt file. With --batch, give srt or vtt",
    )
    group.add_argument(
        "--format",
        choices=FORMATS_BY_EXTENSION,
        type=str.lower,
        metavar="EXTENSION",
        help="with --batch, the format for names that have no extension (default: wav)",
    )
    group.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help=f"with --batch, how many texts to speak at once (default: {_DEFAULT_JOBS})",
    )


def run(args: Namespace) -> None:
    is_builtin = args.model in (None, "", "builtin")
    if not args.url and not is_builtin:
        extras.prefer_for_model(args.model)

    if args.batch:
        _say_batch(args)
    else:
        _say_one(args)


def _say_one(args: Namespace) -> None:
    if args.format or args.jobs is not None:
        raise UsageError("--format and --jobs are for --batch. A file's extension gives its format")

    text = given_text(args)
    output = choose_output(args.output, args.sample_rate)
    subtitles = None
    if args.subtitles is not None:
        subtitles = Subtitles(kind_of(Path(args.subtitles).suffix))
        check_outputs(Path(args.subtitles))

    options = _given_options(args)
    with ExitStack() as stack:
        speaker = _open_speaker(args, options, stack, slots=1)
        chunks = fail_if_cut_short(stack.enter_context(speaker.stream(text, **options)))
        output(subtitles.follow(chunks) if subtitles else chunks)

    if subtitles:
        Path(args.subtitles).write_text(subtitles.render(), "utf-8")


def _say_batch(args: Namespace) -> None:
    if args.output in (None, "-"):
        raise UsageError("--batch writes a file for each text: give their folder with -o")
    jobs = _DEFAULT_JOBS if args.jobs is None else args.jobs
    if not 1 <= jobs <= _MAX_JOBS:
        raise UsageError(f"--jobs must be from 1 to {_MAX_JOBS}")

    entries = read_entries(args.batch)
    options = _given_options(args)
    lexicon = read_lexicon(args.lexicon) if args.lexicon and not args.url else None
    settings = BatchSettings(
        extension=args.format or "wav",
        sample_rate=args.sample_rate,
        subtitles=None if args.subtitles is None else kind_of(args.subtitles),
        speech=[args.model, args.float32, lexicon, options],
    )
    batch = Batch(entries, Folder(Path(args.output)), settings)
    if batch.is_done:
        return

    with ExitStack() as stack:
        speaker = _open_speaker(args, options, stack, slots=jobs)
        batch.run(partial(speaker.stream, **options), at_once=jobs)


def _open_speaker(
    args: Namespace, options: dict[str, Any], stack: ExitStack, slots: int
) -> "Client | LocalEngine":
    """A voice that is a clip or a path gets its name in `options`."""
    if args.url:
        return stack.enter_context(tritone.Client(args.url, model=args.model or wire.MODEL))

    bundle, voice = bundle_with_voice(args.model, args.voice)
    if voice is not None:
        options["voice"] = voice
    _check_options(options, bundle)
    return _start_speaker(args, bundle, stack, slots)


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


def _start_speaker(
    args: Namespace, bundle: Bundle, stack: ExitStack, slots: int
) -> "Client | LocalEngine":
    """A client of a Triton of our own, or the engine in this process. `stack` stops either."""
    from tritone_backend.local.engine import LocalEngine

    settings = _settings(args, bundle, slots)
    if not args.local:
        from tritone_backend.launcher.server import launch  # it loads gRPC

        try:
            server = stack.enter_context(launch(settings, warm_up=False, voices=False))
            return stack.enter_context(tritone.Client(server.address()))
        except LaunchError as error:
            print(f"tritone: {error}", file=sys.stderr)
            print("tritone: going on with the engine in this process", file=sys.stderr)
    return stack.enter_context(LocalEngine(bundle, settings))


def _settings(args: Namespace, bundle: Bundle, slots: int) -> Settings:
    from tritone_backend.families.registry import has_fixed_voice

    # A model with a fixed voice is small: a CPU has said the text before a GPU would have started.
    device = "cpu" if has_fixed_voice(bundle) else ""
    return settings_for_this_machine(
        bundle=str(bundle.folder),
        slots=slots,
        max_load=_ANY_LOAD,
        device=device,
        float32=args.float32,
        lexicon=lexicon_setting(args.lexicon),
    )
