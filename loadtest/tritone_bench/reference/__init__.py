"""Runs a model's reference package, and Tritone beside it on the same weights.

A reference package is the one that the model's publisher ships: `pocket-tts` or `qwen-tts`.
"""
