"""Loaders of checkpoints in their makers' layouts."""
