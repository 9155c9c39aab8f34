"""The engines that are timed side by side: Tritone, Piper, Kokoro and any command."""
