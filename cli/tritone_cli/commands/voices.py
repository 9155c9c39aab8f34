"""`tritone voices`."""

from argparse import Namespace

from tritone import Client, Voice
from tritone._voices import clip_bytes
from tritone.wire import MODEL
from tritone_loadtest.reports.tables import as_list


def run(args: Namespace) -> None:
    clip = (
        clip_bytes(args.clip) if args.action == "add" else b""
    )  # before the minutes that a build can take
    if args.url:
        with Client(args.url, model=args.model or MODEL) as client:
            if args.action == "add":
                client.add_voice(args.name, clip, transcript=args.transcript)
            elif args.action == "remove":
                client.remove_voice(args.name)
            else:
                _show(client.voices())
        return

    from tritone_backend.voices.cloning import add_voice
    from tritone_backend.voices.store import Voices
    from tritone_build.bundler import build

    voices = Voices(build(args.model or "builtin"))
    if args.action == "add":
        add_voice(voices, args.name, clip, args.transcript)
        print(voices.store.path(args.name))
    elif args.action == "remove":
        voices.remove(args.name)
    else:
        _show(voices.listing())


def _show(voices: list[Voice]) -> None:
    rows = [
        [
            v.name,
            "preset" if v.preset else "stored",
            v.licence or ("not stated" if v.preset else ""),
        ]
        for v in voices
    ]
    print(as_list([["Voice", "Kind", "Licence"], *rows]))
