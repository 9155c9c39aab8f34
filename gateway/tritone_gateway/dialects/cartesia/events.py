"""The events that Cartesia's clients read, on the socket or as server-sent events."""

import time
from http import HTTPStatus
from typing import Any

from tritone import BusyError, TritoneError
from tritone_gateway.chunks import EncodedChunk, WordSpans
from tritone_gateway.errors import cause, status_of
from tritone_gateway.messages import Json


class Events:
    """The writer of one context's events. Each has every field that some client insists on."""

    def __init__(
        self, context_id: str, with_timestamps: bool = False, for_livekit: bool = False
    ) -> None:
        self._for_livekit = for_livekit
        self._context_id = context_id
        self._spans = WordSpans() if with_timestamps else None
        self._last_audio_at = time.monotonic()

    def of_chunk(self, chunk: EncodedChunk) -> list[Json]:
        events = []
        if chunk.data:
            events.append(self._event("chunk", data=chunk.base64, step_time=self._step_ms()))

        spans = self._spans.add(chunk) if self._spans else []
        if spans:
            words = [span.text for span in spans]
            if self._for_livekit and (chunk.flushed or chunk.paused):
                # Its transcript loses the space after a sentence that is spoken before the next
                # one has been written, unless that space comes with the word.
                words[-1] += " "

            timestamps = {
                "words": words,
                "start": [span.start_s for span in spans],
                "end": [span.stop_s for span in spans],
            }
            events.append(self._event("timestamps", word_timestamps=timestamps))
        return events

    def flush_done(self, flush_id: int) -> Json:
        return self._event("flush_done", flush_done=True, flush_id=flush_id)

    def done(self) -> Json:
        return self._event("done", done=True, status_code=HTTPStatus.OK)

    def error(self, error: TritoneError, request_id: str) -> Json:
        """LiveKit would take an error that is `done` for a normal end, and it retries only 5xx."""
        is_busy = isinstance(error, BusyError)
        return self._event(
            "error",
            status_code=HTTPStatus.SERVICE_UNAVAILABLE if is_busy else status_of(error),
            title=error.kind,
            message=cause(error),
            error=str(error),
            request_id=request_id,
        )

    def _event(self, kind: str, **fields: Any) -> Json:
        partial = {"done": False, "status_code": HTTPStatus.PARTIAL_CONTENT}
        return {"type": kind, "context_id": self._context_id, **partial, **fields}

    def _step_ms(self) -> float:
        now = time.monotonic()
        step_s = now - self._last_audio_at
        self._last_audio_at = now
        return round(1000 * step_s, 1)
