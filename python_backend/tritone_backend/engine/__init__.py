"""Continuous batching of streams: the engine, its scheduler, and each stream's state."""
