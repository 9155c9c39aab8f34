"""`tritone push`: copies a bundle to storage, from which other machines pull it."""

from argparse import ArgumentParser, Namespace

from tritone_cli import extras, flags
from tritone_cli.model import bundle_of

SUMMARY = (
    "Mirror a model's bundle, with its compiled engines, to storage, and print its pinned URL."
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument(
        "url",
        metavar="URL",
        help="ROOT or ROOT#NAME, where ROOT is a folder, s3://, gs:// or az://",
    )
    flags.add_voices(parser)
    flags.add_codebooks(parser)


def run(args: Namespace) -> None:
    extras.prefer_for_model(args.model, device="cpu")

    from tritone_backend.bundles.delivery.layout import Location, is_pushed
    from tritone_backend.bundles.delivery.push import push

    location = Location.parse(args.url)
    bundle = bundle_of(args)

    # `push URL URL` only adds engines. It must not take the name back from a newer bundle that
    # was pushed in the meantime.
    is_same_place = is_pushed(args.model) and Location.parse(args.model) == location
    only_adds_engines = is_same_place and not args.voice
    push(bundle, location, name_it=not only_adds_engines)
    print(f"{location.root}@{bundle.sha256}")
