"""Measurements, as a listener would make them."""
