"""Turns checkpoints into bundles. Only `networks`, `export` and `recipe` need torch."""
