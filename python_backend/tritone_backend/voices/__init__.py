"""Voices: the store, and cloning from a clip."""
