"""Pushes bundles to object storage, and pulls them through the cluster's cache into the node's."""
