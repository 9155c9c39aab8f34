"""The version of the code that turns a checkpoint into a bundle."""

EXPORTER_VERSION = 1
"""Part of the cache key of every exported graph and every built bundle.

Raise it with any change that gives the same checkpoint a different bundle: a change to what a
network computes, to the tracing, to how a loader converts weights or a tokenizer, or to how a voice
is made. Otherwise users keep the bundle that they built before. Leave it alone for any other edit,
because raising it makes every user build again, which is about 9 GB for a large model.

tests/build/test_exporter_version.py fails if the graphs change while this does not.
"""
