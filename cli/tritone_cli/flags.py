"""Flags that several commands share. Each function adds one to a command's parser."""

from argparse import Action, ArgumentError, ArgumentParser, Namespace, _ArgumentGroup
from pathlib import Path
from typing import Any

from tritone.wire import MODEL
from tritone_backend.settings import PROFILES, RUNTIMES

Parser = ArgumentParser | _ArgumentGroup
"""A command's parser, or one section of its help."""

MODEL_HELP = (
    "builtin, a hub id (@revision pins it), a pushed URL, or the folder of a checkpoint or a bundle"
)
TEXT_LIST_HELP = "a file with a text on each line, JSON Lines, or a Seed-TTS eval list"


def add_model(parser: Parser) -> None:
    parser.add_argument("--model", default="builtin", help=f"{MODEL_HELP} (default: %(default)s)")


def add_model_or_served_name(parser: Parser) -> None:
    """Adds --model to a command that can also speak to a running server, by --url."""
    parser.add_argument(
        "--model",
        help=f"{MODEL_HELP} (default: builtin); with --url, the Triton model's name",
    )


def add_voices(parser: Parser) -> None:
    parser.add_argument(
        "--voice",
        action="append",
        default=[],
        help="a voice to use in place of the model's presets: a name, a clip to clone, a path "
        "in kyutai/tts-voices, or for Kokoro a .bin file or a blend. Repeat it for more; the "
        "first is the default",
    )


def add_one_voice(parser: Parser) -> None:
    parser.add_argument(
        "--voice",
        help="a voice's name, or for Kokoro a blend; without --url, also a clip to clone, a .bin "
        "file for Kokoro, or a path in kyutai/tts-voices",
    )


def add_codebooks(parser: Parser) -> None:
    parser.add_argument(
        "--codebooks",
        type=int,
        metavar="N",
        help="how many codebooks a Kyutai model generates; fewer are faster, and sound rougher",
    )


def add_runtime(parser: Parser) -> None:
    parser.add_argument(
        "--runtime",
        choices=RUNTIMES,
        default="",
        help="what runs the model (default: tensorrt on an NVIDIA GPU, otherwise onnx)",
    )


def add_device(parser: Parser) -> None:
    parser.add_argument(
        "--device",
        default="",
        help="run the model on cpu, cuda or cuda:N (default: the first GPU, if there is one)",
    )


def add_float32(parser: Parser) -> None:
    parser.add_argument(
        "--float32",
        action="store_true",
        help="on a CPU, compute everything in float32 and nothing in int8",
    )


def add_profile(parser: Parser) -> None:
    parser.add_argument(
        "--profile",
        choices=PROFILES,
        help="favour early first audio, or many streams at once (default: balanced)",
    )


def add_inline_stages(parser: Parser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--inline-stages",
        action="store_true",
        help="host the stages inside the tts model",
    )
    either.add_argument(
        "--no-inline-stages",
        action="store_true",
        help="keep each stage a Triton model, whatever the profile",
    )


def add_json(parser: Parser) -> None:
    parser.add_argument(
        "--json",
        type=Path,
        metavar="FILE",
        help="also write the results to this file",
    )


def add_seed(parser: Parser) -> None:
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        help="the seed of every random choice (default: %(default)s)",
    )


def add_running_server(parser: Parser) -> None:
    """Adds --url and --model to a command that works only on a running server."""
    parser.add_argument(
        "--url",
        default="localhost:8001",
        metavar="HOST:PORT",
        help="the server's gRPC address (default: %(default)s)",
    )
    parser.add_argument(
        "--model",
        default=MODEL,
        help="the Triton model's name (default: %(default)s)",
    )


def add_text(parser: Parser, default_language: str) -> Parser:
    """Adds the text, or the file that holds it, and the flags that say how to read it.

    Returns the group of the text's sources, of which a command line has exactly one.
    """
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "text",
        nargs="?",
        metavar="TEXT",
        help="the text, or - to read standard input as it comes",
    )
    source.add_argument(
        "--file",
        type=Path,
        metavar="F",
        help="read the text from this file, in UTF-8 or UTF-16",
    )
    parser.add_argument(
        "--language",
        help=f"the text's language, such as german or de (default: {default_language})",
    )
    parser.add_argument(
        "--pronounce",
        action=_CollectPairs,
        dest="pronunciations",
        metavar="WORD=SAID",
        help="how to say a word or a phrase; repeat it for more",
    )
    add_lexicon(parser)
    return source


def add_lexicon(parser: Parser) -> None:
    parser.add_argument(
        "--lexicon",
        type=Path,
        metavar="FILE",
        help="a file of pronunciations, with a line WRITTEN=SAID for each",
    )


class _CollectPairs(Action):
    """An action that gathers a repeated KEY=VALUE flag into one dict."""

    def __call__(
        self,
        parser: ArgumentParser,
        namespace: Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        key, equals_sign, value = values.partition("=")
        if not equals_sign:
            raise ArgumentError(self, f"give {self.metavar}, not {values!r}")

        pairs = getattr(namespace, self.dest) or {}
        pairs[key] = value
        setattr(namespace, self.dest, pairs)
