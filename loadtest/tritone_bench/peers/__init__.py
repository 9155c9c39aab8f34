"""The engines that are timed side by side: Tritone, Piper, Kokoro and any command."""

from .command import Command as Command  # ALIAS
