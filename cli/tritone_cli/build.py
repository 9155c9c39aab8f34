"""`tritone build`."""

from argparse import Namespace

from tritone_build.bundler import build, save


def run(args: Namespace) -> None:
    bundle = build(args.model)
    if args.output:
        save(bundle, args.output)
    print(args.output.resolve() if args.output else bundle.folder)
