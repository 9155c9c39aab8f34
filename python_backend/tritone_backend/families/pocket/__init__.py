"""Kyutai's Pocket TTS.

It reads a passage's whole text, and then makes a latent for each frame until it says that it has
ended. A voice is the content of its KV cache after it has heard a clip.
"""
