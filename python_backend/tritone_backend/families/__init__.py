"""Model families: all that differs from one kind of model to the next.

Each family has a folder, and a subclass of `family.Family` in it. The rest of Tritone reaches a
family only through `registry`. `tests/helpers/toy_family.py` is a small, complete example.
"""
