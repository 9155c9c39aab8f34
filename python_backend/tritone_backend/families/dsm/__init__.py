"""Delayed Streams Modeling (DSM): the built-in voice, and Kyutai's TTS models.

Text and audio are streams on one clock, and the audio runs some steps behind the text.
"""
