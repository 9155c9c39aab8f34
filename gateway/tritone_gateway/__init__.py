"""HTTP and WebSocket ways in, on top of the async client. Nothing here is public Python API."""
