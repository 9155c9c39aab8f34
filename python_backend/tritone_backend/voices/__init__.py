"""Voices: their names, the store on disk, each model's catalog of them, and cloning from a clip."""
