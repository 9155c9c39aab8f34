"""`tritone score`: judges speech that a server makes now, or that is in files already."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritone import Speech
from tritone_cli import extras, flags
from tritone_cli.errors import UsageError, check_outputs
from tritone_cli.target import Target, add_target_flags, open_target, prefer_extras_for_target

if TYPE_CHECKING:
    from tritone_loadtest.prompts import Prompt

SUMMARY = "Score speech for word errors, naturalness and likeness to a voice."

_WORST_TEXTS_SHOWN = 5
_CHARS_SHOWN = 200


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "list",
        nargs="?",
        type=Path,
        metavar="LIST",
        help=f"{flags.TEXT_LIST_HELP} (default: 50 sentences)",
    )
    parser.add_argument(
        "--audio",
        type=Path,
        metavar="DIR",
        help="score DIR/ID.wav for each text, and speak none",
    )
    parser.add_argument(
        "--reference",
        type=Path,
        metavar="CLIP",
        help="a clip of the voice that all the speech should sound like",
    )
    parser.add_argument(
        "--whisper",
        default="openai/whisper-base",
        metavar="MODEL",
        help="the Whisper model that transcribes the speech (default: %(default)s)",
    )
    flags.add_seed(parser)
    flags.add_json(parser)
    add_target_flags(parser)


def run(args: Namespace) -> None:
    check_outputs(args.json)
    extras.require("loadtest")
    if not args.audio:
        prefer_extras_for_target(args)

    prompts = _read_prompts(args)
    _check_files_exist(prompts)

    scores = _score(prompts, args)
    _print_report(scores)
    if args.json:
        args.json.write_text(json.dumps(scores, indent=1), "utf-8")


def _read_prompts(args: Namespace) -> "list[Prompt]":
    """The list's prompts, with the files that --audio and --reference give them."""
    from tritone_loadtest.prompts import read_prompts

    prompts = []
    for prompt in read_prompts(args.list):
        if args.audio and not prompt.audio:
            prompt = replace(prompt, audio=args.audio / f"{prompt.id}.wav")
        if args.reference:
            prompt = replace(prompt, reference=args.reference)
        prompts.append(prompt)
    return prompts


def _check_files_exist(prompts: "list[Prompt]") -> None:
    missing = []
    for prompt in prompts:
        for path in (prompt.audio, prompt.reference):
            if path and not path.is_file():
                missing.append(path)

    if len(missing) == 1:
        raise UsageError(f"{missing[0]} is not there")
    if missing:
        raise UsageError(f"{missing[0]} is not there, nor are {len(missing) - 1} more files")


def _score(prompts: "list[Prompt]", args: Namespace) -> dict[str, Any]:
    from tritone_loadtest.scoring.score import Scorer

    with ExitStack() as stack:
        target = None
        if not all(prompt.audio for prompt in prompts):
            target = stack.enter_context(open_target(args))

        scorer = Scorer(args.whisper)
        return scorer(_with_speech(prompts, target, args.seed))


def _with_speech(
    prompts: "list[Prompt]", target: Target | None, seed: int
) -> "Iterator[tuple[Prompt, Speech]]":
    """Yields each prompt with its speech: that of its file if it has one, or else the server's."""
    from tqdm import tqdm

    from tritone_loadtest.scoring.score import read_audio

    for prompt in tqdm(prompts, "Scoring", disable=None):
        if prompt.audio:
            speech = read_audio(prompt.audio)
        else:
            assert target
            speech = target.client.speak(prompt.text, voice=target.voice, seed=seed)
        yield prompt, speech


def _print_report(scores: dict[str, Any]) -> None:
    from tritone_loadtest.reports.tables import as_text, table
    from tritone_loadtest.scoring.score import COLUMNS

    _headings, *rows = table({"": scores}, COLUMNS)
    print(as_text(rows))

    misheard = [clip for clip in scores["each"] if clip["wer"]]
    misheard.sort(key=lambda clip: clip["wer"], reverse=True)
    for clip in misheard[:_WORST_TEXTS_SHOWN]:
        print(f"\n{clip['wer']:.0%} in {clip['id']!r}")
        print(f"  written {clip['text'][:_CHARS_SHOWN]!r}")
        print(f"  heard   {clip['heard'][:_CHARS_SHOWN]!r}")
