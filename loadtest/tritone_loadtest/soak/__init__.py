"""The soak test: long, rude traffic, and then a search for leaks."""
