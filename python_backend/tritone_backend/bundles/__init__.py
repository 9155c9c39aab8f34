"""Bundles: the manifest, the cache, and delivery to other machines."""
