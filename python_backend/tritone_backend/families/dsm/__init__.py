"""Delayed Streams Modeling: the built-in voice and Kyutai's TTS models."""
