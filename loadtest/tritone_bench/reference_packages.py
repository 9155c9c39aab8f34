from .reference.reference_packages import *  # noqa: F403  # ALIAS
