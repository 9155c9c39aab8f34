"""Whatever a caller sends, it gets speech or is told what is wrong, and its slot comes back.

The `app` fixture checks that on every call.
"""

import re
from urllib.parse import urlencode

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.samples import (
    BODIES,
    CONVERSATIONS,
    ELEVENLABS,
    ELEVENLABS_MULTI,
    ELEVENLABS_SINGLE,
    FILE_BODIES,
    KYUTAI,
    RAW_VALUES,
    WYOMING_EVENTS,
    as_json,
    as_msgpack,
    replaced,
)
from tritone import InvalidError
from tritone_gateway.audio import FORMATS, RATES, AudioFormat, Encoder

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

FIELD_NAMES = st.sampled_from(
    ["self", "text", "type", "id", "options", "temp", "guidance", "max_hold_ms", "", "\ud800"]
)
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(-(2**63), 2**64 - 1),
    st.text(max_size=2),
    st.sampled_from(RAW_VALUES),
    st.sampled_from(WORDS),
    st.sampled_from(NUMBERS),
    st.sampled_from(list(FORMATS)),
)
NESTED = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(FIELD_NAMES, inner), max_leaves=3
)
VALUES = SCALARS | NESTED
MSGPACK_VALUES = st.one_of(
    VALUES,
    st.binary(max_size=3),
    st.builds(msgpack.ExtType, st.integers(0, 127), st.binary(max_size=3)),
)
KYUTAI_FORMATS = st.sampled_from(["PcmMessagePack", "OggOpusMessagePack", "Pcm", "OggOpus", "\0"])
KYUTAI_VOICES = st.sampled_from([b"", b"a/b", b"default", b"\xff"])
ELEVENLABS_FORMATS = st.builds(
    "{}_{}{}".format,
    st.sampled_from([*FORMATS, "ulaw", ""]),
    st.sampled_from([*RATES, 0, "x"]),
    st.sampled_from(["", "_0", "_16", "_256", "_9999"]),
)
ELEVENLABS_QUERIES = st.fixed_dictionaries(
    {},
    optional={
        "output_format": ELEVENLABS_FORMATS,
        "auto_mode": st.sampled_from(["true", "False", "x"]),
        "seed": st.sampled_from(["1", "-1", "x", "9" * 5000]),
        "language_code": st.sampled_from(["en", "de", "", "\0"]),
    },
)


def parts_of(value, path=()):
    """Yields the path and the value of each part of a nested value, starting with the whole."""
    yield path, value
    if isinstance(value, dict):
        for key, part in value.items():
            yield from parts_of(part, (*path, key))
    elif isinstance(value, list):
        for index, part in enumerate(value):
            yield from parts_of(part, (*path, index))


def damage(draw, part, values):
    """Another value in this one's place. An object may instead lose or gain a field."""
    if not isinstance(part, dict) or not part:
        return draw(values)

    match draw(st.sampled_from(["replace", "remove a field", "add a field"])):
        case "replace":
            return draw(values)
        case "remove a field":
            lost = draw(st.sampled_from(list(part)))
            return {name: value for name, value in part.items() if name != lost}
        case "add a field":
            return part | {draw(FIELD_NAMES): draw(values)}


@st.composite
def damaged(draw, value, values=VALUES):
    """The value with one or two of its parts damaged."""
    for _ in range(draw(st.integers(1, 2))):
        # Hypothesis favours the start of a list, so the whole value goes last.
        parts = list(parts_of(value))[::-1]
        path, part = draw(st.sampled_from(parts))
        value = replaced(value, path, damage(draw, part, values))
    return value


@st.composite
def conversations(draw, path):
    """The start of a valid conversation, with a frame or two damaged, repeated or made of noise."""
    valid = CONVERSATIONS[path]
    encode = as_msgpack if path == KYUTAI else as_json
    values = MSGPACK_VALUES if path == KYUTAI else VALUES
    frames = [encode(message) for message in valid]

    for _ in range(draw(st.integers(1, 2))):
        index = draw(st.integers(0, len(valid) - 1))
        if draw(st.integers(0, 3)) < 3:
            frames[index] = encode(draw(damaged(valid[index], values)))
        else:
            intruders = st.sampled_from(frames) | st.binary(max_size=6) | st.text(max_size=2)
            frames.insert(index, draw(intruders))

    unsent = draw(st.integers(0, len(valid) - 1))
    return frames[: len(frames) - unsent]


@pytest.mark.parametrize("path", CONVERSATIONS)
@settings(max_examples=80)
@given(data=st.data(), burst=st.booleans())
def test_any_messages_are_answered_and_every_turn_ends(app, path, data, burst):
    query = {}
    if path == KYUTAI:
        query = {"format": data.draw(KYUTAI_FORMATS), "voice": data.draw(KYUTAI_VOICES)}
    if path in (ELEVENLABS_SINGLE, ELEVENLABS_MULTI):
        query = data.draw(st.just({}) | ELEVENLABS_QUERIES)
    frames = data.draw(conversations(path))

    app.talk(path, frames, urlencode(query), burst)


@settings(max_examples=80)
@given(data=st.data())
def test_any_wyoming_events_are_answered_or_refused_with_a_cause(app, data):
    lines = [as_json(event).encode() for event in WYOMING_EVENTS]
    index = data.draw(st.integers(0, len(lines) - 1))
    damaged_line = damaged(WYOMING_EVENTS[index]).map(lambda event: as_json(event).encode())
    lines[index] = data.draw(st.one_of(damaged_line, damaged_line, st.binary(max_size=8)))

    app.talk_wyoming(b"\n".join([*lines, b""]))


@settings(max_examples=80)
@given(output_format=ELEVENLABS_FORMATS, suffix=st.sampled_from(["", "/stream"]))
def test_any_elevenlabs_format_is_encoded_or_refused(app, output_format, suffix):
    query = urlencode({"output_format": output_format})
    assert app.request("POST", ELEVENLABS + suffix, b'{"text": ""}', query) in (200, 400)


@pytest.mark.parametrize("path", BODIES | FILE_BODIES)
@settings(max_examples=80)
@given(data=st.data())
def test_any_body_is_spoken_or_refused(app, path, data):
    bodies = damaged((BODIES | FILE_BODIES)[path]).map(lambda body: as_json(body).encode())
    body = data.draw(st.one_of(bodies, bodies, bodies, st.binary(max_size=8)))

    assert app.request("POST", path, body) in (200, 400, 429)


@settings(max_examples=30)
@given(
    method=st.sampled_from(["PUT", "DELETE"]),
    name=st.text(min_size=1) | st.sampled_from(["..", "default"]),
    noise=st.binary(),
)
def test_any_change_to_a_fixed_set_of_voices_is_refused(app, method, name, noise):
    path = f"/v1/voices/{name.replace('/', '%')}"
    assert app.request(method, path, noise, urlencode({"transcript": noise})) == 400


@settings(max_examples=150)
@given(
    name=st.sampled_from(list(FORMATS)) | VALUES,
    rate=st.sampled_from([None, *RATES]) | VALUES,
    samples=st.sampled_from([0, 1, 1920]),
)
def test_any_audio_format_is_refused_with_a_cause_or_encodes(name, rate, samples):
    try:
        audio_format = AudioFormat.of(name, rate)
    except InvalidError as error:
        assert re.search("(format|rate) must be one of", str(error))
        return

    data = Encoder(audio_format).encode(np.ones(samples, np.int16), 24_000, last=True)
    if samples == 1920:
        assert data
