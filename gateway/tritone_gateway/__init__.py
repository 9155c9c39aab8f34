"""The HTTP and WebSocket ways into Tritone. Nothing here is public Python API.

A request passes the checks in `access`, and reaches a module of `dialects`. That translates it into
a `Turn`, which `turn.run_turn` speaks through the `Speaker` and its `SpeechBackend`. The dialect's
`Replies` translate the audio back into the caller's protocol.
"""
