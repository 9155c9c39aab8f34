from .parser import build_parser as parser  # noqa: F401  # ALIAS
