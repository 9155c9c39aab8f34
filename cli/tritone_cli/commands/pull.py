"""`tritone pull`: fetches a pushed bundle ahead of the server that will need it."""

from argparse import ArgumentParser, Namespace

SUMMARY = "Fetch a pushed bundle into this machine's cache, and print its folder."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "url",
        metavar="URL",
        help="where the bundle was pushed, or an http(s):// mirror of that; @SHA256 pins it",
    )
    parser.add_argument(
        "--gpu",
        metavar="NAME",
        help="also fetch the engines that were compiled for this type of GPU",
    )


def run(args: Namespace) -> None:
    from tritone_backend.bundles.delivery.pull import pull

    bundle = pull(args.url, args.gpu)
    print(bundle.folder)
