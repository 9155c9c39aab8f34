"""Loaders, which read each family's checkpoints as their makers publish them. They need no torch.

`protocol.py` says what a loader provides, and `registry.py` lists the loaders.
"""
