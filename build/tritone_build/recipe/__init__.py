"""Distils the built-in voice from a Piper voice: `python -m tritone_build.recipe`."""
