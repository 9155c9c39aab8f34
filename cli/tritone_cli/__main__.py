"""Parses the command line. A command's own imports wait until it runs: a bare install has only the client."""

import argparse
import importlib
import importlib.metadata
import os
import signal
import sys
from pathlib import Path

from tritone import TritoneError
from tritone_backend.bundle import BundleError
from tritone_backend.settings import RUNTIMES, Settings
from tritone_backend.triton.binary import LaunchError

from .errors import UsageError

_MODEL_HELP = "builtin, a hub id (@revision pins it), or the folder of a checkpoint or a bundle"
_EXTRAS = {
    "av": "build",
    "onnxscript": "build",
    "torch": "build",
    "tensorrt": "tensorrt",
    "tensorrt_rtx": "tensorrt-rtx",
}
_WAYS = "eager", "fused", "graphed", "tensorrt", "onnx"


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="tritone", description="Streaming text-to-speech on Triton.", allow_abbrev=False
    )
    root.add_argument("--version", action="version", version=importlib.metadata.version("tritone"))
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    say = command("say", "Speak a text. Starts a Triton of its own, unless given --url or --local.")
    source = say.add_mutually_exclusive_group(required=True)
    source.add_argument("text", nargs="?", metavar="TEXT", help="the text, or - to speak standard input as it comes")
    source.add_argument("--file", type=Path, metavar="F", help="a text file, in UTF-8 or UTF-16")
    say.add_argument(
        "-o", "--output", metavar="OUT", help="a WAV file, or - for standard output (default: the speakers)"
    )
    where = say.add_mutually_exclusive_group()
    where.add_argument("--url", metavar="HOST:PORT", help="use this running server")
    where.add_argument("--local", action="store_true", help="run the engine in this process, without Triton")
    say.add_argument("--model", help=f"{_MODEL_HELP}; with --url, the Triton model's name")
    say.add_argument("--voice", help="a voice's name; for Kyutai's models, also as for serve")
    say.add_argument("--seed", type=int, help="the same seed gives the same speech")

    serve = command("serve", "Run Triton on Tritone's model repository.")
    serve.add_argument("--model", default="builtin", help=_MODEL_HELP)
    serve.add_argument("--slots", type=int, help=f"most streams at once (default: {Settings.slots})")
    serve.add_argument("--gpu-memory", type=float, metavar="GB", help="take as many slots as fit in this much")
    serve.add_argument("--host", default="127.0.0.1", help="the address to bind (default: %(default)s)")
    serve.add_argument(
        "--idle-timeout",
        type=float,
        default=Settings.idle_timeout_s,
        metavar="SECONDS",
        help="end a stream that sends nothing for this long (default: %(default)s)",
    )
    serve.add_argument("--inline-stages", action="store_true", help="host the three stages inside the tts model")
    for protocol, port in {"grpc": 8001, "http": 8000, "metrics": 8002}.items():
        serve.add_argument(
            f"--{protocol}-port", type=int, default=port, help="0 takes a free one (default: %(default)s)"
        )

    build = command("build", "Turn a checkpoint into a bundle, and print its folder.")
    build.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    result = build.add_mutually_exclusive_group()
    result.add_argument("-o", "--output", type=Path, metavar="DIR", help="also copy it to this new or empty folder")
    result.add_argument("--repository", type=Path, metavar="DIR", help="add its models to this Triton repository")
    result.add_argument("--check", action="store_true", help="compile every stage, and keep no engine")
    build.add_argument("--prefix", metavar="NAME", help="name the repository's models NAME_tts and so on")
    build.add_argument("--slots", type=int, default=Settings.slots, help="as for serve (default: %(default)s)")
    for sub in (serve, build):
        sub.add_argument(
            "--runtime", choices=RUNTIMES, default="", help="default: tensorrt on an NVIDIA GPU, otherwise onnx"
        )
        sub.add_argument(
            "--voice",
            action="append",
            default=[],
            help="for Kyutai's models: a file, or a path in kyutai/tts-voices. Repeat it; the first is the default",
        )

    bench = command("bench", "Measure the built-in voice through Triton against the piper-tts package.")
    bench.add_argument("--runs", type=int, default=3, help="times that each sentence is timed (default: %(default)s)")
    bench.add_argument("--wer", action="store_true", help="also measure word error rates, with Whisper")
    bench.add_argument("--inline-stages", action="store_true", help="as for serve")
    bench.add_argument("--json", type=Path, metavar="FILE", help="also write the results to this file")
    bench.add_argument(
        "--runtimes",
        nargs="*",
        choices=_WAYS,
        metavar="WAY",
        help=f"time each stage in these ways instead: {', '.join(_WAYS)} (default: all that suit the device)",
    )
    bench.add_argument("--model", default="builtin", help=f"with --runtimes: {_MODEL_HELP}")
    bench.set_defaults(voice=[])
    for sub in (serve, bench):
        sub.add_argument("--device", default="", help="cpu, cuda or cuda:N (default: the first GPU, if there is one)")
    for sub in (serve, build, bench):
        sub.add_argument(
            "--codebooks", type=int, metavar="N", help="for Kyutai's models: fewer are faster, and rougher"
        )
    return root


def main() -> int:
    args = parser().parse_args()
    for name in ("SIGTERM", "SIGHUP"):  # so that these clean up as Ctrl-C does
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs deaf to it
    try:
        importlib.import_module(f".{args.command}", __package__).run(args)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flush fails again
        return 141
    except ModuleNotFoundError as error:
        extra = "loadtest" if getattr(args, "wer", False) else _EXTRAS.get(error.name or "", "server")
        print(f"tritone: this needs {error.name}: pip install 'tritone[{extra}]'", file=sys.stderr)
        return 1
    except (TritoneError, BundleError, LaunchError, UsageError, OSError) as error:
        print(f"tritone: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
