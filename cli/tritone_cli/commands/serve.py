"""`tritone serve`: turns its flags into a config for the supervisor, `tritone_serve`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritone_backend.settings import Settings
from tritone_cli import extras, flags
from tritone_cli.api_keys import api_keys
from tritone_cli.errors import UsageError, check_seconds
from tritone_cli.model import lexicon_setting, model_config, settings_from_flags
from tritone_gateway.rules import Certificate
from tritone_serve.config import (
    DEFAULT_GATEWAY_PORT,
    DEFAULT_TRITON_PORTS,
    AccessConfig,
    GpuBudget,
    ServeConfig,
)

SUMMARY = "Run Triton on Tritone's model repository, and the gateway in front of it."


def add_arguments(parser: ArgumentParser) -> None:
    _add_model_flags(parser.add_argument_group("the model"))
    _add_capacity_flags(parser.add_argument_group("speed and capacity"))
    _add_address_flags(parser.add_argument_group("addresses"))
    _add_access_flags(parser.add_argument_group("access to the gateway"))
    _add_timeout_flags(parser.add_argument_group("timeouts"))


def _add_model_flags(group: flags.Parser) -> None:
    flags.add_model(group)
    flags.add_voices(group)
    flags.add_lexicon(group)
    group.add_argument(
        "--seed",
        type=int,
        metavar="N",
        help="the seed of every stream that gives none, so that a text always sounds the same "
        "(default: a random one for each stream)",
    )
    flags.add_codebooks(group)
    flags.add_runtime(group)
    flags.add_device(group)
    flags.add_float32(group)
    group.add_argument(
        "--local",
        action="store_true",
        help="run the engine and the gateway in this process, without Triton",
    )


def _add_capacity_flags(group: flags.Parser) -> None:
    flags.add_profile(group)
    flags.add_inline_stages(group)
    group.add_argument(
        "--slots",
        type=int,
        help=f"the most streams at once (default: {Settings.slots})",
    )
    group.add_argument(
        "--gpu-memory",
        type=float,
        metavar="GB",
        help="take as many slots as fit in this much of the GPU's memory",
    )
    group.add_argument(
        "--max-load",
        type=float,
        metavar="SHARE",
        help="admit streams until their work takes this share of real time "
        "(default: the profile's)",
    )
    group.add_argument(
        "--admission-wait",
        type=float,
        default=Settings.admission_wait_s,
        metavar="SECONDS",
        help="let a newcomer to a full server wait this long for room (default: %(default)g)",
    )
    group.add_argument(
        "--max-unmarked",
        type=float,
        default=Settings.max_unmarked_s,
        metavar="SECONDS",
        help="the most audio for a gRPC stream that answers no marks, all of which Triton may have "
        "to hold (default: %(default)g)",
    )


def _add_address_flags(group: flags.Parser) -> None:
    group.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to bind (default: %(default)s)",
    )
    group.add_argument(
        "--gateway-port",
        type=int,
        help=f"the port for HTTP, WebSockets and the page (default: {DEFAULT_GATEWAY_PORT})",
    )
    group.add_argument(
        "--wyoming-port",
        type=int,
        metavar="PORT",
        help="also speak Wyoming, for Home Assistant, on this port; 10200 is usual (default: off)",
    )
    group.add_argument(
        "--wyoming-host",
        help="the address that Wyoming binds. It takes no key, so anyone who can reach it may call "
        "(default: 127.0.0.1; with --no-auth and no keys, --host)",
    )
    group.add_argument(
        "--triton-host",
        help="the address that Triton's own ports bind (default: --host; with keys, 127.0.0.1)",
    )
    for protocol, port in DEFAULT_TRITON_PORTS.items():
        group.add_argument(
            f"--{protocol}-port",
            type=int,
            default=port,
            help=f"Triton's {protocol} port; 0 takes a free one (default: %(default)s)",
        )
    group.add_argument(
        "--balancer",
        metavar="HOST:PORT",
        help="have the gateway speak through this load balancer, and so on any replica",
    )


def _add_access_flags(group: flags.Parser) -> None:
    group.add_argument(
        "--api-key-file",
        type=Path,
        metavar="F",
        help="accept the key on each line of this file, as well as those in TRITONE_API_KEYS. "
        "A comment after a key is its label in the log and the metrics",
    )
    group.add_argument(
        "--tls-cert",
        type=Path,
        metavar="F",
        help="serve https and wss, and not plain HTTP, with the certificate chain in this PEM file",
    )
    group.add_argument(
        "--tls-key",
        type=Path,
        metavar="F",
        help="the certificate's private key, if that is in a file of its own",
    )
    group.add_argument(
        "--no-auth",
        action="store_true",
        help="let anyone call the gateway on a public address",
    )
    group.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="ORIGIN",
        help="let the web pages of this origin call the gateway; repeat it for more",
    )
    group.add_argument(
        "--max-connections",
        type=int,
        default=1024,
        metavar="N",
        help="the most connections that one key may have open (default: %(default)s)",
    )
    group.add_argument(
        "--max-requests",
        type=int,
        default=12_000,
        metavar="N",
        help="the most requests that one key may make in a minute (default: %(default)s)",
    )


def _add_timeout_flags(group: flags.Parser) -> None:
    group.add_argument(
        "--idle-timeout",
        type=float,
        default=Settings.idle_timeout_s,
        metavar="SECONDS",
        help="end a stream that sends nothing for this long (default: %(default)g)",
    )
    group.add_argument(
        "--max-queued",
        type=float,
        default=Settings.max_queued_s,
        metavar="SECONDS",
        help="pause a stream whose reader is this much audio behind (default: %(default)g)",
    )
    group.add_argument(
        "--read-timeout",
        type=float,
        default=Settings.read_timeout_s,
        metavar="SECONDS",
        help="end a stream that has been paused for this long (default: %(default)g)",
    )
    group.add_argument(
        "--drain-timeout",
        type=float,
        default=120,
        metavar="SECONDS",
        help="on SIGTERM, wait this long for open streams (default: %(default)g)",
    )
    group.add_argument(
        "--stall-timeout",
        type=float,
        metavar="SECONDS",
        help="restart Triton or the gateway if it has not answered for this long "
        "(default: 20, or more for a slow model's stages)",
    )


def run(args: Namespace) -> None:
    from tritone_serve.main import serve

    _check(args)
    settings = _settings(args)
    extras.prefer_for_model(args.model, runtime=args.runtime, device=args.device)

    config = ServeConfig(
        model=model_config(args),
        access=access_config(args),
        settings=settings,
        gpu_budget=_gpu_budget(args),
        triton_ports={"grpc": args.grpc_port, "http": args.http_port, "metrics": args.metrics_port},
        local=args.local,
        balancer=args.balancer,
        drain_timeout_s=args.drain_timeout,
    )
    serve(config)


def access_config(args: Namespace) -> AccessConfig:
    return AccessConfig(
        host=args.host,
        triton_host=args.triton_host,
        gateway_port=args.gateway_port,
        keys=api_keys(args.api_key_file),
        no_auth=args.no_auth,
        allowed_origins=args.allow_origin,
        max_connections=args.max_connections,
        max_requests_per_minute=args.max_requests,
        certificate=_certificate(args),
        wyoming_host=args.wyoming_host,
        wyoming_port=args.wyoming_port,
    )


def _certificate(args: Namespace) -> Certificate | None:
    if args.tls_cert is None:
        if args.tls_key is not None:
            raise UsageError("--tls-key needs --tls-cert")
        return None
    return Certificate(str(args.tls_cert), str(args.tls_key) if args.tls_key else None)


def _check(args: Namespace) -> None:
    check_seconds("--drain-timeout", args.drain_timeout)
    check_seconds("--read-timeout", args.read_timeout)
    if args.balancer and (args.local or "://" in args.balancer):
        raise UsageError(
            "--balancer is HOST:PORT, in front of replicas that run Triton, "
            "so it cannot go with --local"
        )
    if args.no_inline_stages and args.local:
        raise UsageError(
            "--no-inline-stages keeps the stages as Triton models, so it cannot go with --local"
        )


def _settings(args: Namespace) -> Settings:
    return settings_from_flags(
        slots=args.slots,
        profile=args.profile,
        inline_stages=args.inline_stages,
        no_inline_stages=args.no_inline_stages,
        runtime=args.runtime,
        device=args.device,
        float32=args.float32,
        max_load=args.max_load,
        admission_wait_s=args.admission_wait,
        behind_balancer=bool(args.balancer),
        max_unmarked_s=args.max_unmarked,
        idle_timeout_s=args.idle_timeout,
        max_queued_s=args.max_queued,
        read_timeout_s=args.read_timeout,
        stall_timeout_s=args.stall_timeout,
        lexicon=lexicon_setting(args.lexicon),
        seed=args.seed,
    )


def _gpu_budget(args: Namespace) -> GpuBudget | None:
    if args.gpu_memory is None:
        return None
    return GpuBudget(gigabytes=args.gpu_memory, slots=args.slots)
