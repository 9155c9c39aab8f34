"""Executors of a bundle's graphs."""
