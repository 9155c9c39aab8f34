"""`tritone voices`: manages a model's voices, on this machine or on a running server."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import tritone
from tritone import Voice
from tritone._voices import clip_bytes
from tritone.wire import MODEL
from tritone_cli import extras, flags

SUMMARY = "List, add or remove a model's voices."


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)

    def add_action(name: str, summary: str) -> ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.add_argument(
            "--url",
            metavar="HOST:PORT",
            help="use the voices of this running server (default: those on this machine)",
        )
        flags.add_model_or_served_name(action)
        return action

    add_action("list", "Show each voice and its licence.")

    add = add_action("add", "Clone a voice, and store it.")
    add.add_argument("name", metavar="NAME", help="the name to store the voice under")
    add.add_argument(
        "clip",
        type=Path,
        metavar="CLIP",
        help="about 10 s of speech, as WAV, FLAC, MP3, Ogg or M4A",
    )
    add.add_argument(
        "--transcript",
        metavar="TEXT",
        help="what the clip says; with this, Qwen3-TTS comes closer to the voice",
    )

    remove = add_action("remove", "Delete a stored voice.")
    remove.add_argument("name", metavar="NAME", help="the name of the voice")


def run(args: Namespace) -> None:
    if not args.url:
        extras.prefer_for_model(args.model or "builtin", device="cpu")

    # A clip that cannot be read must show before the minutes that a build can take.
    clip = b""
    if args.action == "add":
        clip = clip_bytes(args.clip)

    if args.url:
        _run_on_server(args, clip)
    else:
        _run_on_this_machine(args, clip)


def _run_on_server(args: Namespace, clip: bytes) -> None:
    with tritone.Client(args.url, model=args.model or MODEL) as client:
        if args.action == "add":
            client.add_voice(args.name, clip, transcript=args.transcript)
        elif args.action == "remove":
            client.remove_voice(args.name)
        else:
            _print_voices(client.voices())


def _run_on_this_machine(args: Namespace, clip: bytes) -> None:
    from tritone_backend.voices.catalog import Voices
    from tritone_backend.voices.cloning import add_voice
    from tritone_build.bundler import build

    voices = Voices(build(args.model or "builtin"))
    if args.action == "add":
        add_voice(voices, args.name, clip, args.transcript)
        print(voices.store.path(args.name))
    elif args.action == "remove":
        voices.remove(args.name)
    else:
        _print_voices(voices.listing())


def _print_voices(voices: list[Voice]) -> None:
    from tritone_loadtest.reports.tables import as_list

    rows = [["Voice", "Kind", "Licence"]]
    for voice in voices:
        if voice.preset:
            rows.append([voice.name, "preset", voice.licence or "not stated"])
        else:
            rows.append([voice.name, "stored", voice.licence or ""])
    print(as_list(rows))
