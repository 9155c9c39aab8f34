"""`tritone pull`."""

from argparse import Namespace

from tritone_backend.bundles.delivery.pull import pull


def run(args: Namespace) -> None:
    print(pull(args.url, args.gpu).folder)
