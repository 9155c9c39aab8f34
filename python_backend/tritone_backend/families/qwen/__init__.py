"""Qwen3-TTS.

It reads a prompt that names the language and the speaker, and then one token of text with each
frame. A voice is a speaker's embedding, and may also have a clip's codes and its transcript.
"""
