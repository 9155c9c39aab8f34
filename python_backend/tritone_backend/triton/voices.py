"""The `voices` model: lists, adds and removes voices. The other models find them in the store."""

import json
import os
import reprlib
from dataclasses import asdict
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

from tritone import InvalidError, wire
from tritone_backend.voices.store import Voices

from .loading import load
from .requests import as_ours, read_input

_NICENESS = 10  # cloning takes seconds of a core, and must not take them from speech


class VoicesModel:
    def initialize(self, args: dict[str, str]) -> None:
        os.nice(_NICENESS)
        self._voices = Voices(load(args, stateful=False)[0])

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        try:
            action, name, transcript = (
                _text(request, key) for key in (wire.ACTION, wire.NAME, wire.TRANSCRIPT)
            )
            if action == wire.ADD:
                from tritone_backend.voices.cloning import (
                    add_voice,  # most servers never need its libraries
                )

                add_voice(self._voices, name, read_input(request, wire.CLIP), transcript)
            elif action == wire.REMOVE:
                self._voices.remove(name)
            elif action != wire.LIST:
                raise InvalidError(
                    f"ACTION must be list, add or remove, not {reprlib.repr(action)}"
                )
            listing = json.dumps([asdict(voice) for voice in self._voices.listing()]).encode()
            return pb.InferenceResponse([pb.Tensor(wire.VOICES, np.array([listing], object))])
        except Exception as error:
            return pb.InferenceResponse(error=pb.TritonError(str(as_ours(error))))


def _text(request: Any, name: str) -> str:
    try:
        return read_input(request, name).decode()
    except UnicodeDecodeError:
        raise InvalidError(f"{name} is not valid UTF-8") from None
