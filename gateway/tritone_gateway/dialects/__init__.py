"""Each protocol, as a small translation to and from `core.Speaker`."""
