"""Calls the gateway by ASGI, with no server between, so that its exceptions reach the test."""

import asyncio
import json
import socket
from contextlib import contextmanager, suppress

import msgpack
from wyoming.event import async_read_event

from gateway.samples import (
    CARTESIA,
    ELEVENLABS_MULTI,
    ELEVENLABS_SINGLE,
    GRADIUM,
    KYUTAI,
    NARI,
    NATIVE,
    REALTIME,
    as_json,
)
from helpers.serving import of_type
from tritone_gateway.app import application
from tritone_gateway.dialects.wyoming import WyomingService
from tritone_gateway.rules import Rules

TIMEOUT_S = 30


@contextmanager
def calling(backend, is_idle):
    """Runs the application on a backend. `is_idle` tells whether that has all its slots back."""
    # With a limit of one connection, a connection that is not given back fails the next call.
    rules = Rules(keys={}, origins=[], max_connections=1, max_requests=10**9, only_local=True)
    app = application(backend, "builtin", rules)
    with asyncio.Runner() as runner:
        lifespan = app.router.lifespan_context(app)
        runner.run(lifespan.__aenter__())
        yield AsgiCaller(app, runner, is_idle)
        runner.run(lifespan.__aexit__(None, None, None))


class AsgiCaller:
    """A caller that checks, on each call, what must hold whatever was sent."""

    def __init__(self, app, runner, is_idle):
        self._app = app
        self._runner = runner
        self._is_idle = is_idle

    def request(self, method, path, body, query=""):
        """Returns the status. The answer must be whole, and a refusal must give a cause."""
        start, *parts = self.exchange(method, path, body, query)

        assert parts and not parts[-1].get("more_body"), "the answer broke off"
        answer = b"".join(part["body"] for part in parts)
        if start["status"] != 200:
            assert 400 <= start["status"] < 500, answer
            assert json.loads(answer)["error"]["message"], answer
        return start["status"]

    def exchange(self, method, path, body, query=""):
        """Returns the ASGI messages that answer an HTTP request, unchecked."""
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        sent = []

        async def send(message):
            sent.append(message)

        headers = [(b"content-type", b"application/json")]
        scope = {"type": "http", "method": method, "path": path, "headers": headers}
        self._call(scope, query, incoming.get, send)
        return sent

    def talk(self, path, frames, query="", burst=False):
        """Sends the frames, ends the turns that they opened, and returns the checked replies.

        In a `burst`, the gateway reads all the frames before any turn gets to run.
        """
        conversation = Conversation(path, frames, burst)
        scope = {"type": "websocket", "path": path, "headers": [], "subprotocols": []}
        self._call(scope, query, conversation.events().__anext__, conversation.record)
        conversation.check()
        return conversation.replies

    def talk_wyoming(self, data, quiet_s=0.02):
        """Sends these bytes, and returns the events that come until it is quiet or closed."""
        events = self._runner.run(asyncio.wait_for(self._wyoming(data, quiet_s), TIMEOUT_S))
        assert self._is_idle(), "a slot has leaked"
        for event in events:
            if event.type == "error":
                assert event.data["text"]
                assert event.data["code"] != "internal"
        return events

    async def _wyoming(self, data, quiet_s):
        state = self._app.state
        service = WyomingService(state.speaker, state.rules, state.metrics, "0")
        ours, theirs = socket.socketpair()
        serving = asyncio.create_task(service.serve(*await asyncio.open_connection(sock=theirs)))
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(data)

        events = []
        with suppress(TimeoutError, ConnectionError):
            while event := await asyncio.wait_for(async_read_event(reader), quiet_s):
                events.append(event)
        writer.transport.abort()
        await serving
        return events

    def _call(self, scope, query, receive, send):
        scope["query_string"] = query.encode()
        self._runner.run(asyncio.wait_for(self._app(scope, receive, send), TIMEOUT_S))
        assert self._is_idle(), "a slot has leaked"


class Conversation:
    """The caller's side of one WebSocket."""

    def __init__(self, path, frames, burst):
        self.replies = []
        self._path = path
        self._frames = frames
        self._burst = burst
        self._close_codes = []
        self._heard = asyncio.Event()

    async def events(self):
        """Yields what the gateway receives. The caller leaves once every turn has ended."""
        yield {"type": "websocket.connect"}
        for frame in self._frames:
            yield frame_event(frame)
            if not self._burst:
                await asyncio.sleep(0)
        await asyncio.sleep(0)

        for frame in endings(self._path, self.replies):
            if frame is not None:
                yield frame_event(frame)
        while not self._close_codes and endings(self._path, self.replies):
            self._heard.clear()
            await self._heard.wait()
        yield {"type": "websocket.disconnect"}

    async def record(self, event):
        self._heard.set()
        if event["type"] == "websocket.close":
            self._close_codes.append(event["code"])
            if event.get("reason"):
                self.replies.append({"type": "error", "closing_reason": event["reason"]})
        elif event.get("text"):
            self.replies.append(json.loads(event["text"], parse_constant=refuse_constant))
        elif event.get("bytes") and self._path == KYUTAI:
            with suppress(ValueError):  # Bare audio is not MessagePack.
                self.replies.append(msgpack.unpackb(event["bytes"]))

    def check(self):
        errors = [str(reply) for reply in self.replies if is_error(reply)]
        internal_errors = [error for error in errors if "internal" in error]
        for error in internal_errors:
            assert "cut short: runaway" in error

        if self._close_codes not in ([], [1000]):
            assert errors, f"it closed with {self._close_codes} and gave no cause"
        if self._close_codes == [1011]:
            assert internal_errors, "it closed as if for a fault of its own, and named none"

        if self._path == REALTIME:
            answer_types = ("session.updated", "response.created", "error")
            answers = [reply for reply in self.replies if reply["type"] in answer_types]
            questions = [frame for frame in self._frames if "response.cancel" not in str(frame)]
            assert len(answers) >= len(questions), "an event has no answer"


def frame_event(frame):
    field = "text" if isinstance(frame, str) else "bytes"
    return {"type": "websocket.receive", field: frame}


def refuse_constant(constant):
    raise AssertionError(f"a browser cannot read {constant}")


def is_error(reply):
    has_failed = "error" in reply or "status_details" in reply.get("response", ())
    return has_failed or reply.get("type", "").lower() == "error"


def endings(path, replies):
    """For each turn that is open, the frame that ends its text, or None if it needs none."""
    if path == KYUTAI:
        return [b"\0"]

    if path == ELEVENLABS_SINGLE:
        return [as_json({"text": ""})]

    # These two do not say that a context has opened. So a last one shows that the socket works.
    if path == CARTESIA:
        done = [reply["context_id"] for reply in of_type(replies, "done")]
        return [] if "last" in done else [as_json({"context_id": "last", "transcript": ""})]
    if path == ELEVENLABS_MULTI:
        done = [reply["contextId"] for reply in replies if reply.get("isFinal")]
        last = {"context_id": "last", "text": " ", "flush": True, "close_context": True}
        return [] if "last" in done else [as_json(last)]

    if path == REALTIME:
        created = of_type(replies, "response.created")
        done = of_type(replies, "response.done")
        return [None] * (len(created) - len(done))

    if path == NARI:
        acks = of_type(replies, "input_text.ack")
        if any(ack["event"] == "input_text.end" for ack in acks):
            return [None]
        return [as_json({"type": "input_text.end", "sequence": len(acks)})]

    if path == NATIVE:
        turn_ids = open_turns(replies, id_field="id", opened_by="started")
        return [as_json({"type": "end", "id": turn_id}) for turn_id in turn_ids]

    assert path == GRADIUM, f"say here how a turn ends on {path}"
    turn_ids = open_turns(replies, id_field="client_req_id", opened_by="ready")
    return [as_json({"type": "end_of_stream", "client_req_id": turn_id}) for turn_id in turn_ids]


def open_turns(replies, id_field, opened_by):
    is_open = {}
    for reply in replies:
        if reply["type"] == opened_by:
            is_open[reply.get(id_field)] = True
        elif reply["type"] in ("done", "end_of_stream", "error"):
            is_open[reply.get(id_field)] = False
    return [turn_id for turn_id in is_open if is_open[turn_id]]
