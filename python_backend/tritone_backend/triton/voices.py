"""The `voices` model, which lists, adds and removes voices."""

import json
import os
import reprlib
from dataclasses import asdict
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

from tritone import InvalidError, wire
from tritone_backend.voices.catalog import Voices

from .loading import load
from .origins import check_origin
from .requests import as_tritone_error, read_input

_NICENESS = 10  # cloning takes seconds of a core, and must not take them from speech


class VoicesModel:
    """The Triton model that changes the voice store. The other models read that store directly."""

    def initialize(self, args: dict[str, str]) -> None:
        os.nice(_NICENESS)
        self._voices = Voices(load(args, stateful=False).bundle)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        """Every action is answered with the listing after it."""
        try:
            check_origin(request)
            self._act(request)
            listing = json.dumps([asdict(voice) for voice in self._voices.listing()])
            tensor = pb.Tensor(wire.VOICES, np.array([listing.encode()], object))
            return pb.InferenceResponse([tensor])
        except Exception as error:
            return pb.InferenceResponse(error=pb.TritonError(str(as_tritone_error(error))))

    def _act(self, request: Any) -> None:
        action = _read_text(request, wire.ACTION)
        name = _read_text(request, wire.NAME)
        transcript = _read_text(request, wire.TRANSCRIPT)

        if action == wire.ADD:
            # Most servers never clone a voice, and need not load the libraries for it.
            from tritone_backend.voices.cloning import add_voice

            add_voice(self._voices, name, read_input(request, wire.CLIP), transcript)
        elif action == wire.REMOVE:
            self._voices.remove(name)
        elif action != wire.LIST:
            raise InvalidError(f"ACTION must be list, add or remove, not {reprlib.repr(action)}")


def _read_text(request: Any, name: str) -> str:
    try:
        return read_input(request, name).decode()
    except UnicodeDecodeError:
        raise InvalidError(f"{name} is not valid UTF-8") from None
