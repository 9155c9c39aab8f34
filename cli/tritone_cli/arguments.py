"""The commands and their flags."""

import argparse
import importlib.metadata
from pathlib import Path
from typing import Any

from tritone_backend.settings import PROFILES, RUNTIMES, Settings
from tritone_loadtest.traffic import KINDS

_MODEL_HELP = (
    "builtin, a hub id (@revision pins it), a pushed URL, or the folder of a checkpoint or a bundle"
)
_LIST_HELP = "a text a line, JSONL, or a Seed-TTS eval list"
_WAYS = "eager", "fused", "graphed", "tensorrt", "onnx"


class _Pairs(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: Any, _: Any = None
    ) -> None:
        key, equals, rest = value.partition("=")
        if not equals:
            raise argparse.ArgumentError(self, f"give {self.metavar}, not {value!r}")
        setattr(args, self.dest, (getattr(args, self.dest) or {}) | {key: rest})


def _add_inline_flags(command: argparse.ArgumentParser) -> None:
    either = command.add_mutually_exclusive_group()
    either.add_argument(
        "--inline-stages", action="store_true", help="host the three stages inside the tts model"
    )
    either.add_argument(
        "--no-inline-stages",
        action="store_true",
        help="keep each stage a Triton model, whatever the profile",
    )


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="tritone", description="Streaming text-to-speech on Triton.", allow_abbrev=False
    )
    root.add_argument("--version", action="version", version=importlib.metadata.version("tritone"))
    commands = root.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    say = command("say", "Speak a text. Starts a Triton of its own, unless given --url or --local.")
    normalize = command("normalize", "Print the words that would be spoken for a text.")
    for sub, default in ((say, "the model's"), (normalize, "english")):
        source = sub.add_mutually_exclusive_group(required=True)
        source.add_argument(
            "text", nargs="?", metavar="TEXT", help="the text, or - for standard input as it comes"
        )
        source.add_argument(
            "--file", type=Path, metavar="F", help="a text file, in UTF-8 or UTF-16"
        )
        sub.add_argument(
            "--language", help=f"a name or a code, such as german or de (default: {default})"
        )
        sub.add_argument(
            "--pronounce",
            action=_Pairs,
            dest="pronunciations",
            metavar="WORD=SAID",
            help="how to say a word; repeat it",
        )
    say.add_argument(
        "--no-normalize",
        dest="normalize",
        action="store_false",
        default=None,
        help="read it as written",
    )
    say.add_argument("--speed", type=float, help="from 0.25 to 4 (default: 1)")
    say.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="a WAV file, or - for standard output (default: the speakers)",
    )
    where = say.add_mutually_exclusive_group()
    where.add_argument("--url", metavar="HOST:PORT", help="use this running server")
    where.add_argument(
        "--local", action="store_true", help="run the engine in this process, without Triton"
    )
    say.add_argument("--model", help=f"{_MODEL_HELP}; with --url, the Triton model's name")
    say.add_argument("--voice", help="a voice's name; without --url, also as for serve")
    say.add_argument(
        "--instruction", help="for Qwen3-TTS 1.7B: how to speak, or the voice to make up"
    )
    say.add_argument("--seed", type=int, help="the same seed gives the same speech")

    serve = command(
        "serve", "Run Triton on Tritone's model repository, and the gateway in front of it."
    )
    serve.add_argument("--model", default="builtin", help=_MODEL_HELP)
    serve.add_argument(
        "--slots", type=int, help=f"most streams at once (default: {Settings.slots})"
    )
    serve.add_argument(
        "--gpu-memory", type=float, metavar="GB", help="take as many slots as fit in this much"
    )
    serve.add_argument(
        "--host", default="127.0.0.1", help="the address to bind (default: %(default)s)"
    )
    serve.add_argument(
        "--idle-timeout",
        type=float,
        default=Settings.idle_timeout_s,
        metavar="SECONDS",
        help="end a stream that sends nothing for this long (default: %(default)s)",
    )
    for flag, seconds, meaning in (
        (
            "--max-queued",
            Settings.max_queued_s,
            "pause a stream whose reader is this much audio behind",
        ),
        (
            "--read-timeout",
            Settings.read_timeout_s,
            "end a stream that has been paused for this long",
        ),
        ("--drain-timeout", 120, "on SIGTERM, wait this long for open streams"),
    ):
        serve.add_argument(
            flag,
            type=float,
            default=seconds,
            metavar="SECONDS",
            help=f"{meaning} (default: {seconds:g})",
        )
    serve.add_argument(
        "--stall-timeout",
        type=float,
        metavar="SECONDS",
        help="restart a part that has not answered for this long (default: 20, or more for a slow model's stages)",
    )
    serve.add_argument(
        "--max-load",
        type=float,
        metavar="SHARE",
        help="of real time, to admit streams up to (default: the profile's)",
    )
    _add_inline_flags(serve)
    for protocol, port in {"grpc": 8001, "http": 8000, "metrics": 8002}.items():
        serve.add_argument(
            f"--{protocol}-port",
            type=int,
            default=port,
            help="0 takes a free one (default: %(default)s)",
        )

    serve.add_argument(
        "--gateway-port", type=int, help="for HTTP, WebSockets and the page (default: 8080)"
    )
    serve.add_argument(
        "--local",
        action="store_true",
        help="run the gateway on the engine in this process, without Triton",
    )
    serve.add_argument(
        "--balancer",
        metavar="HOST:PORT",
        help="the gateway speaks through this, and so on any replica",
    )
    serve.add_argument(
        "--api-key-file", type=Path, metavar="F", help="a key on each line, beside TRITONE_API_KEYS"
    )
    serve.add_argument(
        "--no-auth", action="store_true", help="let anyone call the gateway on a public address"
    )
    serve.add_argument(
        "--triton-host",
        help="where Triton's own ports listen (default: --host; with keys, 127.0.0.1)",
    )
    serve.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="of pages that may call",
    )
    serve.add_argument(
        "--max-connections",
        type=int,
        default=1024,
        metavar="N",
        help="for each key (default: 1024)",
    )
    serve.add_argument(
        "--max-requests",
        type=int,
        default=12_000,
        metavar="N",
        help="a minute, for each key (default: 12000)",
    )

    for sub in (say, serve):
        sub.add_argument("--float32", action="store_true", help="on a CPU, run no products in int8")

    probe = command(
        "probe", "Succeed if a server can speak now, or is too busy speaking to others."
    )
    drain = command("drain", "Have a server refuse new streams, and wait for its open ones to end.")
    drain.add_argument("--resume", action="store_true", help="have it take new streams again")
    for sub, timeout_s in ((probe, 20), (drain, 120)):
        sub.add_argument(
            "--url", default="localhost:8001", metavar="HOST:PORT", help="default: %(default)s"
        )
        sub.add_argument(
            "--model", default="tts", help="the Triton model's name (default: %(default)s)"
        )
        sub.add_argument(
            "--timeout",
            type=float,
            default=timeout_s,
            metavar="SECONDS",
            help="default: %(default)s",
        )

    command("doctor", "Say what this machine can run, and why not.")
    command("models", "List the models that can be served.")

    actions = command("voices", "List, add or remove a model's voices.").add_subparsers(
        dest="action", required=True
    )
    summaries = {
        "list": "Show each voice and its licence.",
        "add": "Clone a voice, and store it.",
        "remove": "Delete a stored voice.",
    }
    for action, summary in summaries.items():
        sub = actions.add_parser(action, help=summary, description=summary, allow_abbrev=False)
        if action != "list":
            sub.add_argument("name", metavar="NAME")
        if action == "add":
            sub.add_argument(
                "clip",
                type=Path,
                metavar="CLIP",
                help="about 10 s of speech: WAV, FLAC, MP3, Ogg or M4A",
            )
            sub.add_argument(
                "--transcript",
                metavar="TEXT",
                help="what the clip says: Qwen3-TTS then comes closer",
            )
        sub.add_argument(
            "--url", metavar="HOST:PORT", help="on this running server (default: on this machine)"
        )
        sub.add_argument("--model", help=f"{_MODEL_HELP}; with --url, the Triton model's name")

    build = command("build", "Turn a checkpoint into a bundle, and print its folder.")
    build.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    result = build.add_mutually_exclusive_group()
    result.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="also copy it to this new or empty folder"
    )
    result.add_argument(
        "--repository", type=Path, metavar="DIR", help="add its models to this Triton repository"
    )
    result.add_argument(
        "--check", action="store_true", help="compile every stage, and keep no engine"
    )
    build.add_argument(
        "--prefix", metavar="NAME", help="name the repository's models NAME_tts and so on"
    )
    build.add_argument(
        "--slots", type=int, default=Settings.slots, help="as for serve (default: %(default)s)"
    )
    for sub in (serve, build):
        sub.add_argument(
            "--runtime",
            choices=RUNTIMES,
            default="",
            help="default: tensorrt on an NVIDIA GPU, otherwise onnx",
        )
        sub.add_argument(
            "--voice",
            action="append",
            default=[],
            help="in place of the model's presets: a voice's name, a clip to clone, or a path in kyutai/tts-voices. "
            "Repeat it; the first is the default",
        )

    push = command(
        "push",
        "Mirror a model's bundle, with its compiled engines, to storage, and print its pinned URL.",
    )
    push.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    push.add_argument(
        "url",
        metavar="URL",
        help="ROOT or ROOT#NAME, where ROOT is a folder, s3://, gs:// or az://",
    )
    push.add_argument("--voice", action="append", default=[], help="as for serve")
    pull = command("pull", "Fetch a pushed bundle into this machine's cache, and print its folder.")
    pull.add_argument("url", metavar="URL", help="as for push, or http(s)://; @SHA256 pins it")
    pull.add_argument("--gpu", metavar="NAME", help="also fetch the engines for this type of GPU")

    bench = command(
        "bench",
        "Measure the built-in voice through Triton against other engines, on the same cores.",
    )
    bench.add_argument(
        "--runs", type=int, default=5, help="times that each text is timed (default: %(default)s)"
    )
    bench.add_argument(
        "--lengths",
        type=int,
        nargs="+",
        default=[12, 60, 150, 400, 800, 1700],
        metavar="CHARS",
        help="of the texts",
    )
    bench.add_argument(
        "--peers",
        nargs="*",
        metavar="PEER",
        help="piper, kokoro, or NAME=COMMAND for a program from text on stdin to WAV on stdout (default: piper kokoro)",
    )
    bench.add_argument(
        "--wer",
        action="store_true",
        help="also measure word errors on 50 sentences and a paragraph",
    )
    bench.add_argument("--no-score", action="store_true", help="measure only speed and memory")
    bench.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="write a page of plots, and the audio, here",
    )
    bench.add_argument(
        "--seconds", type=float, default=60, help="of each run under load (default: %(default)s)"
    )
    instead = bench.add_mutually_exclusive_group()
    instead.add_argument(
        "--capacity",
        action="store_true",
        help="instead, measure it under load against Piper offline",
    )
    instead.add_argument(
        "--overhead",
        action="store_true",
        help="instead, time the engine with stages that cost nothing",
    )
    instead.add_argument(
        "--gateway",
        action="store_true",
        help="instead, time first audio by gRPC, HTTP and WebSocket",
    )
    instead.add_argument(
        "--cold-start", action="store_true", help="instead, time serve's start, phase by phase"
    )
    instead.add_argument(
        "--simulate", action="store_true", help="instead, simulate the engine on a GPU"
    )
    instead.add_argument(
        "--runtimes",
        nargs="*",
        choices=_WAYS,
        metavar="WAY",
        help=f"instead, time each stage in these ways: {', '.join(_WAYS)} (default: all that suit the device)",
    )
    bench.add_argument(
        "--model",
        default="builtin",
        help="Pocket TTS or Qwen3-TTS, against its maker's package; in some modes, any",
    )
    bench.add_argument(
        "--costs",
        type=Path,
        metavar="FILE",
        help="for --simulate: the results of `./run gpu-check`",
    )
    bench.set_defaults(voice=[])
    for sub in (serve, bench):
        sub.add_argument(
            "--device",
            default="",
            help="cpu, cuda or cuda:N (default: the first GPU, if there is one)",
        )
    for sub in (serve, build, push, bench):
        sub.add_argument(
            "--codebooks",
            type=int,
            metavar="N",
            help="for Kyutai's models: fewer are faster, and rougher",
        )

    load = command("loadtest", "Load a server with Locust, and report what its listeners heard.")
    load.add_argument(
        "--users", choices=KINDS, default=KINDS[0], help="what callers do (default: %(default)s)"
    )
    load.add_argument(
        "--rate", type=float, nargs="+", help="requests a second; each is a run (default: 1)"
    )
    load.add_argument(
        "--find-rate", action="store_true", help="search from --rate for the highest that holds"
    )
    load.add_argument(
        "--preset", choices=["gpu"], help="five minutes each at 1, 10 and 20 a second"
    )
    load.add_argument("--duration", type=float, metavar="SECONDS", help="of each run (default: 30)")
    load.add_argument(
        "--warm-up", type=float, metavar="SECONDS", help="before each run (default: 5)"
    )
    load.add_argument("--prompts", type=Path, metavar="FILE", help=_LIST_HELP)
    load.add_argument(
        "--words-a-second", type=float, default=30, metavar="N", help="the LLM's pace (default: 30)"
    )
    load.add_argument(
        "--workers", type=int, default=1, help="processes that make the load (default: %(default)s)"
    )
    load.add_argument(
        "--retries", type=int, default=0, metavar="N", help="as the client's, by gRPC (default: 0)"
    )
    load.add_argument("--price", type=float, metavar="DOLLARS", help="of the server for an hour")
    load.add_argument(
        "--max-p95", type=float, metavar="MS", help="fail past this p95 of first audible audio"
    )
    load.add_argument("--max-underruns", type=int, metavar="N", help="fail past this many")
    load.add_argument(
        "--max-refused", type=float, metavar="PERCENT", help="fail past this share of the requests"
    )
    load.add_argument("--html", type=Path, metavar="FILE", help="write a page of plots")
    load.add_argument(
        "--save-audio",
        type=Path,
        metavar="DIR",
        help="keep the speech, and DIR/RATE/clips.jsonl to score",
    )
    load.add_argument(
        "--locustfile",
        action="store_true",
        help="print the path to give plain `locust -f`, and stop",
    )

    soak = command(
        "soak", "Load a server of its own for a long time with rude callers, and look for leaks."
    )
    soak.add_argument("--minutes", type=float, default=30, help="default: %(default)s")
    soak.add_argument("--model", default="builtin", help=_MODEL_HELP)
    soak.add_argument("--seed", type=int, default=0, help="default: %(default)s")

    score = command("score", "Score speech for word errors, naturalness and likeness to a voice.")
    score.add_argument(
        "list", nargs="?", type=Path, metavar="LIST", help=f"{_LIST_HELP} (default: 50 sentences)"
    )
    score.add_argument(
        "--audio", type=Path, metavar="DIR", help="score DIR/ID.wav for each text, and speak none"
    )
    score.add_argument(
        "--reference", type=Path, metavar="CLIP", help="the voice that all should sound like"
    )
    score.add_argument(
        "--whisper", default="openai/whisper-base", metavar="MODEL", help="default: %(default)s"
    )
    for sub in (load, score):
        sub.add_argument(
            "--url",
            help="a running server: HOST:PORT, or its gateway by http:// or ws:// (default: start one)",
        )
        sub.add_argument("--model", help=f"{_MODEL_HELP}; with --url, the Triton model's name")
        sub.add_argument("--voice", help="as for say")
        sub.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    for sub in (bench, load, soak, score):
        _add_inline_flags(sub)
        sub.add_argument(
            "--json", type=Path, metavar="FILE", help="also write the results to this file"
        )
    for sub in (serve, bench, load, soak, score):
        sub.add_argument(
            "--profile", choices=PROFILES, help="first audio against streams (default: balanced)"
        )
    return root
