"""Turns fragments of text into whole words, their spoken forms, and passages or phonemes."""
