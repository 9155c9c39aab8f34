"""Pushes bundles to object storage, and pulls them to the machines that serve them.

A pull reads from the origin, which is the folder or bucket that was pushed to. It reads through the
cluster cache if there is one, and keeps what it read in the node cache on this machine.
"""
