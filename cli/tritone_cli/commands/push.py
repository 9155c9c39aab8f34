"""`tritone push`."""

from argparse import Namespace

from tritone_backend.bundles.delivery.layout import Location, is_pushed
from tritone_backend.bundles.delivery.push import push
from tritone_cli.model import bundle_of


def run(args: Namespace) -> None:
    location, bundle = Location.parse(args.url), bundle_of(args)
    # `push URL URL` adds engines. It must not take the name back from a bundle that was pushed meanwhile.
    in_place = is_pushed(args.model) and Location.parse(args.model) == location and not args.voice
    push(bundle, location, name_it=not in_place)
    print(f"{location.root}@{bundle.sha256}")
