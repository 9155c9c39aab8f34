"""Whatever a caller sends, it gets speech or is told what is wrong, and its slot comes back.

The application and the engine are the real ones. They are called by ASGI, so that an exception reaches the test.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress
from urllib.parse import urlencode

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritone import InvalidError
from tritone_backend.local.async_engine import AsyncLocalEngine
from tritone_backend.local.engine import LocalEngine
from tritone_backend.settings import Settings
from tritone_gateway.app import application
from tritone_gateway.audio import FORMATS, RATES, Encoder, Output
from tritone_gateway.rules import Rules

SLOTS, PATIENCE_S = 4, 30
NATIVE, GRADIUM, KYUTAI = "/v1/stream", "/api/speech/tts", "/api/tts_streaming"
NARI, REALTIME = "/v1/audio/speech/ws", "/v1/realtime"
OPTIONS = {"voice": "default", "seed": 1, "temperature": 0.5, "speed": 1, "language": "en"}
AUDIO = {
    "output": {
        "format": {"type": "audio/pcm", "rate": 24_000},
        "voice": {"id": "alloy"},
        "speed": 1,
    }
}
CREATE = {
    "type": "response.create",
    "response": {"input": [{"content": [{"text": ""}]}], "audio": AUDIO},
}
SETUP = {"voice_id": "default", "output_format": "pcm_8000", "json_config": {"temp": 0.5}}
CONVERSATIONS = {
    NATIVE: [
        {
            "type": "start",
            "id": "a",
            "format": "pcm",
            "sample_rate": 8000,
            "pronunciations": {"a": "b"},
        }
        | OPTIONS,
        {"type": "text", "id": "a", "text": ""},
        {"type": "flush", "id": "a", "flush_id": "f"},
        {"type": "end", "id": "a"},
        {"type": "cancel", "id": "a", "played_s": 0.5},
    ],
    GRADIUM: [
        {"type": "setup", "client_req_id": "a", "close_ws_on_eos": False} | SETUP,
        {"type": "text", "client_req_id": "a", "text": "<flush>"},
        {"type": "end_of_stream", "client_req_id": "a"},
    ],
    KYUTAI: [{"type": "Text", "text": ""}, {"type": "Eos"}],
    NARI: [
        {"type": "request.start", "response_format": "pcm", "instructions": "Calmly."} | OPTIONS,
        {"type": "input_text.append", "sequence": 0, "text": ""},
        {"type": "input_text.end", "sequence": 1},
        {"type": "response.cancel"},
    ],
    REALTIME: [
        {"type": "session.update", "event_id": "e", "session": {"audio": AUDIO}},
        CREATE | {"response": CREATE["response"] | {"metadata": {"a": "b"}}},
        {"type": "response.cancel", "event_id": "e", "response_id": None},
    ],
}
BODIES = {
    "/v1/audio/speech": {
        "input": "",
        "response_format": "wav",
        "sample_rate": 8000,
        "stream_format": "audio",
    }
    | {
        "instructions": "Calmly.",
        "pronunciations": {"a": "b"},
        "normalize": True,
        "non_streaming_mode": False,
    }
    | OPTIONS,
    "/api/post/speech/tts": {"text": "", "voice": None, "only_audio": False} | SETUP,
    KYUTAI: {"text": "", "voice": "a/b.wav"},
}

# What Python cannot hold or write stands in a message as a string: "RAW 5000 9" is 5000 nines.
RAW = ["RAW 40 [", "RAW 300 [", "RAW 20000 [", "RAW 5000 9", "RAW 4000 9"]
WORDS = [
    "",
    "Hi",
    "\ud800",
    "\0",
    " " * 300,
    "a",
    "a/b",
    "sse",
    "opus_8000",
    "ulaw_8000",
    "pcm_",
    "{",
    '{"temp": NaN}',
]
NUMBERS = [0, 1, -1, 4, 0.25, 5e-324, 2**63, 2**64 - 1, float("nan"), float("inf"), 8000.0, *RATES]
NAMES = st.sampled_from(
    ["self", "text", "type", "id", "options", "temp", "guidance", "max_hold_ms", "", "\ud800"]
)
SCALARS = (
    st.none() | st.booleans() | st.floats() | st.integers(-(2**63), 2**64 - 1) | st.text(max_size=2)
)
SCALARS |= (
    st.sampled_from(RAW)
    | st.sampled_from(WORDS)
    | st.sampled_from(NUMBERS)
    | st.sampled_from(list(FORMATS))
)
VALUES = SCALARS | st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner), max_leaves=3
)
PACKED = st.binary(max_size=3) | st.builds(
    msgpack.ExtType, st.integers(0, 127), st.binary(max_size=3)
)


def as_json(value):
    def raw(match):
        return match[2] * int(match[1]) + "]" * int(match[1]) * (match[2] == "[")

    return re.sub(r'"RAW (\d+) (.)"', raw, json.dumps(value))


def as_msgpack(value):
    packed = msgpack.packb(value, unicode_errors="surrogatepass")
    for raw in RAW:
        packed = packed.replace(msgpack.packb(raw), b"\x91" * int(raw.split()[1]) + b"\xc0")
    return packed


def places(value, path=()):
    yield path
    for key in (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield from places(value[key], (*path, key))


def changed(value, path, change):
    if not path:
        return change(value)
    copy = value.copy()
    copy[path[0]] = changed(value[path[0]], path[1:], change)
    return copy


@st.composite
def damaged(draw, value, values=VALUES):
    """With some of its parts replaced, and some fields added or taken away."""

    def damage(part):
        if isinstance(part, dict) and part and (how := draw(st.integers(0, 2))):
            lost = draw(st.sampled_from(list(part)))
            return (
                {k: v for k, v in part.items() if k != lost}
                if how == 1
                else part | {draw(NAMES): draw(values)}
            )
        return draw(values)

    for _ in range(draw(st.integers(1, 2))):
        value = changed(value, draw(st.sampled_from(list(places(value))[::-1])), damage)
    return value


@st.composite
def conversations(draw, path):
    """The start of a valid one, with a message or two damaged, repeated out of turn, or made of noise."""
    valid = CONVERSATIONS[path]
    encode, values = (as_msgpack, VALUES | PACKED) if path == KYUTAI else (as_json, VALUES)
    frames = [encode(message) for message in valid]
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(valid) - 1))
        if draw(st.integers(0, 3)) < 3:
            frames[at] = encode(draw(damaged(valid[at], values)))
        else:
            frames.insert(
                at, draw(st.sampled_from(frames) | st.binary(max_size=6) | st.text(max_size=2))
            )
    return frames[: len(frames) - draw(st.integers(0, len(valid) - 1))]


def not_json(constant):
    raise AssertionError(f"a browser cannot read {constant}")


def endings(path, replies):
    """For each turn that is open, the frame that ends its text, or None if it needs none."""
    kinds = [reply["type"] for reply in replies]
    if path == KYUTAI:
        return [b"\0"]
    if path == REALTIME:
        return [None] * (kinds.count("response.created") - kinds.count("response.done"))
    if path == NARI:
        ended = any(reply.get("event") == "input_text.end" for reply in replies)
        return [
            None
            if ended
            else as_json({"type": "input_text.end", "sequence": kinds.count("input_text.ack")})
        ]
    key, first, end = (
        ("id", "started", "end") if path == NATIVE else ("client_req_id", "ready", "end_of_stream")
    )
    last = {
        r.get(key): r["type"]
        for r in replies
        if r["type"] in (first, "done", "end_of_stream", "error")
    }
    return [as_json({"type": end, key: name}) for name, kind in last.items() if kind == first]


class Harness:
    def __init__(self, app, runner, is_idle):
        self._app, self._runner, self._is_idle = app, runner, is_idle

    def _call(self, scope, receive, send, query=""):
        async def call():
            async with asyncio.timeout(PATIENCE_S):
                await self._app(
                    {"headers": [], "query_string": query.encode()} | scope, receive, send
                )

        self._runner.run(call())
        assert self._is_idle(), "a slot has leaked"

    def request(self, method, path, body, query=""):
        """Returns the status. A refusal must give a cause."""
        waiting, sent = [{"type": "http.request", "body": body}], []

        async def receive():
            return waiting.pop() if waiting else await asyncio.Future()

        async def send(message):
            sent.append(message)

        headers = [(b"content-type", b"application/json")]
        self._call(
            {"type": "http", "method": method, "path": path, "headers": headers},
            receive,
            send,
            query,
        )
        status, answer = sent[0]["status"], b"".join(message["body"] for message in sent[1:])
        assert status == 200 or (400 <= status < 500 and json.loads(answer)["error"]["message"]), (
            answer
        )
        assert len(sent) > 1 and not sent[-1].get("more_body"), "the answer broke off"
        return status

    def talk(self, path, frames, query="", burst=False):
        """Sends the frames, ends the turns that they opened, and checks the replies. A burst is read all at once."""
        replies, codes, news = [], [], asyncio.Event()

        async def script():
            yield {"type": "websocket.connect"}
            for frame in frames:
                yield {
                    "type": "websocket.receive",
                    "text" if isinstance(frame, str) else "bytes": frame,
                }
                if not burst:
                    await asyncio.sleep(0)
            await asyncio.sleep(0)
            for frame in filter(None, endings(path, replies)):
                yield {
                    "type": "websocket.receive",
                    "text" if isinstance(frame, str) else "bytes": frame,
                }
            while not codes and endings(path, replies):
                news.clear()
                await news.wait()
            yield {"type": "websocket.disconnect"}

        async def send(message):
            news.set()
            if message["type"] == "websocket.close":
                codes.append(message["code"])
            elif message.get("text"):
                replies.append(json.loads(message["text"], parse_constant=not_json))
            elif message.get("bytes") and path == KYUTAI:
                with suppress(ValueError):  # bare audio
                    replies.append(msgpack.unpackb(message["bytes"]))

        self._call(
            {"type": "websocket", "path": path, "subprotocols": []}, script().__anext__, send, query
        )
        errors = [
            str(r)
            for r in replies
            if r["type"].lower() == "error" or "status_details" in r.get("response", ())
        ]
        faults = [error for error in errors if "internal" in error]
        assert all("cut short: runaway" in fault for fault in faults)
        assert codes in ([], [1000]) or (errors and (codes != [1011] or faults)), codes
        if path == REALTIME:
            answers = [
                r for r in replies if r["type"] in ("session.updated", "response.created", "error")
            ]
            assert len(answers) >= sum("response.cancel" not in str(frame) for frame in frames), (
                "one has no answer"
            )
        return replies


@pytest.fixture(scope="module")
def app(bundle):
    local = LocalEngine(bundle, Settings(slots=SLOTS))
    rules = Rules(keys=[], origins=[], max_connections=1, max_requests=10**9, only_local=True)
    app = application(AsyncLocalEngine(local), "builtin", rules)
    with asyncio.Runner() as runner:
        lifespan = app.router.lifespan_context(app)
        runner.run(lifespan.__aenter__())
        yield Harness(app, runner, lambda: local._engine.free_slots == SLOTS)
        runner.run(lifespan.__aexit__(None, None, None))


@pytest.mark.parametrize("path", CONVERSATIONS)
@settings(max_examples=80)
@given(data=st.data(), burst=st.booleans())
def test_any_messages_are_answered_and_every_turn_ends(app, path, data, burst):
    query = {}
    if path == KYUTAI:
        forms = st.sampled_from(["PcmMessagePack", "OggOpusMessagePack", "Pcm", "OggOpus", "\0"])
        query = {
            "format": data.draw(forms),
            "voice": data.draw(st.sampled_from([b"", b"a/b", b"default", b"\xff"])),
        }
    app.talk(path, data.draw(conversations(path)), urlencode(query), burst)


@pytest.mark.parametrize("path", BODIES)
@settings(max_examples=80)
@given(data=st.data())
def test_any_body_is_spoken_or_refused(app, path, data):
    bodies = damaged(BODIES[path]).map(lambda body: as_json(body).encode())
    status = app.request(
        "POST", path, data.draw(st.one_of(bodies, bodies, bodies, st.binary(max_size=8)))
    )
    assert status in (200, 400, 429)


@settings(max_examples=30)
@given(
    st.sampled_from(["PUT", "DELETE"]),
    st.text(min_size=1) | st.sampled_from(["..", "default"]),
    st.binary(),
)
def test_any_change_to_a_fixed_set_of_voices_is_refused(app, method, name, noise):
    status = app.request(
        method, f"/v1/voices/{name.replace('/', '%')}", noise, urlencode({"transcript": noise})
    )
    assert status == 400


@settings(max_examples=150)
@given(
    st.sampled_from(list(FORMATS)) | VALUES,
    st.sampled_from([None, *RATES]) | VALUES,
    st.sampled_from([0, 1, 1920]),
)
def test_any_output_is_refused_with_a_cause_or_encodes(form, rate, samples):
    try:
        output = Output.of(form, rate)
    except InvalidError as error:
        assert re.search("(format|rate) must be one of", str(error))
    else:
        assert (
            Encoder(output).encode(np.ones(samples, np.int16), 24_000, last=True) or samples < 1920
        )


@pytest.mark.parametrize("name", ["self", "text"])
def test_an_option_with_the_name_of_a_python_parameter_is_unknown(app, name):
    error = app.talk(NATIVE, [as_json({"type": "start", name: 1})])[-1]
    assert (error["kind"], error["message"]) == ("invalid", f"unknown option '{name}'")


def test_a_response_that_is_cancelled_before_it_begins_still_ends(app):
    replies = app.talk(
        REALTIME, [as_json(CREATE), as_json({"type": "response.cancel"})], burst=True
    )
    assert [reply["response"]["status"] for reply in replies[1:]] == ["in_progress", "cancelled"]


@pytest.mark.parametrize(
    ("at", "place"),
    [(0, ("session", "audio", "output", name)) for name in ("format", "speed", "voice")]
    + [(1, ("response", "metadata"))],
)
def test_a_value_that_could_not_be_sent_back_is_refused(app, at, place):
    """Some depths are just within what Python reads, and just past what it writes."""
    depths = range(sys.getrecursionlimit() - 200, sys.getrecursionlimit())
    values = [float("nan"), {"a": [float("inf")]}, *(f"RAW {depth} [" for depth in depths)]
    frames = [
        as_json(changed(CONVERSATIONS[REALTIME][at], place, lambda _, v=value: v))
        for value in values
    ]
    causes = [reply["error"]["message"] for reply in app.talk(REALTIME, frames)[1:]]
    assert all(
        cause.startswith(f"{place[-1]} may hold only finite numbers") for cause in causes[:3]
    )
    assert len(causes) == len(values) and "not JSON" in causes[-1]


def test_an_error_gives_back_only_an_event_id_that_is_a_string(app):
    replies = app.talk(
        REALTIME, [as_json({"type": "?", "event_id": given}) for given in ("e", float("nan"))]
    )
    assert [reply["error"]["event_id"] for reply in replies[1:]] == ["e", None]


@pytest.mark.parametrize("kind", ["audio/mpeg", ["audio/pcm"]])
def test_a_bad_realtime_format_is_explained_in_its_own_terms(app, kind):
    create = changed(CREATE, ("response", "audio", "output", "format", "type"), lambda _: kind)
    assert (
        "one of audio/pcm, audio/pcmu"
        in app.talk(REALTIME, [as_json(create)])[-1]["error"]["message"]
    )


@pytest.mark.parametrize(
    ("form", "said"), [("mulaw_8000", "'sample_rate': 8000"), (["wav"], "must be a string")]
)
def test_a_gradium_format_is_read_as_it_was_given(app, form, said):
    assert said in str(app.talk(GRADIUM, [as_json({"type": "setup", "output_format": form})])[0])
