"""`tritone score`."""

import json
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace

from tqdm import tqdm

from tritone import Speech
from tritone_cli.errors import UsageError, check_outputs
from tritone_cli.target import reach
from tritone_loadtest.prompts import Prompt, read_prompts
from tritone_loadtest.reports.tables import as_text, table
from tritone_loadtest.scoring.score import COLUMNS, Scorer, read_audio

_SHOWN = 5


def run(args: Namespace) -> None:
    check_outputs(args.json)
    prompts = [_with_files(prompt, args) for prompt in read_prompts(args.list)]
    if missing := [
        path for p in prompts for path in (p.audio, p.reference) if path and not path.is_file()
    ]:
        raise UsageError(
            f"{missing[0]} is not there"
            + f", nor are {len(missing) - 1} more files" * (len(missing) > 1)
        )
    with ExitStack() as stack:
        target = None if all(prompt.audio for prompt in prompts) else reach(args, stack)

        def speech(prompt: Prompt) -> Speech:
            if prompt.audio:
                return read_audio(prompt.audio)
            assert target
            return target.client.speak(prompt.text, voice=target.voice, seed=args.seed)

        scores = Scorer(args.whisper)(
            (prompt, speech(prompt)) for prompt in tqdm(prompts, "Scoring", disable=None)
        )
    print(as_text(table({"": scores}, COLUMNS)[1:]))
    for row in sorted((row for row in scores["each"] if row["wer"]), key=lambda row: -row["wer"])[
        :_SHOWN
    ]:
        print(
            f"\n{row['wer']:.0%} in {row['id']!r}\n  written {row['text'][:200]!r}\n  heard   {row['heard'][:200]!r}"
        )
    if args.json:
        args.json.write_text(json.dumps(scores, indent=1), "utf-8")


def _with_files(prompt: Prompt, args: Namespace) -> Prompt:
    audio = args.audio / f"{prompt.id}.wav" if args.audio and not prompt.audio else prompt.audio
    return replace(prompt, audio=audio, reference=args.reference or prompt.reference)
