class UsageError(Exception):
    """The command cannot do what was asked. The message says why."""
