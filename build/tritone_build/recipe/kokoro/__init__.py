"""Fits the estimator with which Kokoro streams. `__main__.py` says how to run it."""
