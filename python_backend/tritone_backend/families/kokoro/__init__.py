"""Kokoro, which reads a whole passage, and whose generator is then streamed as the codec."""
