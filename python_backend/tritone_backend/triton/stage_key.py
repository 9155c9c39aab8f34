"""The secret by which a stage's model knows that a call comes from `tts`.

Triton lets any caller reach any model, and a stage's call can overwrite every stream's state.
"""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from tritone_backend.launcher.command_line import STAGE_KEY


def stage_key() -> str:
    """`serve` gives its models one. In a user's own Triton, they share it through a file."""
    return os.environ.get(STAGE_KEY) or _key_in_file()


def _key_in_file() -> str:
    path = Path(tempfile.gettempdir(), f"tritone-stage-key-{os.getuid()}")

    # The models load side by side. A link appears whole, and only the first one is made.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as own:
        own.write(secrets.token_hex())
        own.flush()
        with suppress(FileExistsError):
            os.link(own.name, path)

    if path.lstat().st_uid != os.getuid():
        raise PermissionError(f"{path} belongs to another user: set {STAGE_KEY} to a secret")
    return path.read_text("ascii")
