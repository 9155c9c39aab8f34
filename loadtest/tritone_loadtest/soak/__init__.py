"""The soak test: long traffic with callers who cancel or vanish, and then a search for leaks."""
