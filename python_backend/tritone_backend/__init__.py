"""The engine, its runtimes, the Triton adapters and the launcher. Nothing here is public API."""
