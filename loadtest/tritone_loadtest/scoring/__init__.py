"""Scores speech for its words, its naturalness and its likeness to a voice."""
