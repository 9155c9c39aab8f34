"""How the dialects read awkward messages, and what they say of bad ones."""

import sys

import pytest

from gateway.samples import (
    CONVERSATIONS,
    GRADIUM,
    KYUTAI,
    NARI,
    NATIVE,
    REALTIME,
    REALTIME_CREATE,
    as_json,
    as_msgpack,
    replaced,
)

SESSION_UPDATE, RESPONSE_CREATE, _ = CONVERSATIONS[REALTIME]


def talk(app, path, *messages, **settings):
    encode = as_msgpack if path == KYUTAI else as_json
    return app.talk(path, [encode(message) for message in messages], **settings)


@pytest.mark.parametrize(
    ("path", "messages", "cause"),
    [
        (NATIVE, [{"type": "start"}, {"type": "text", "text": 1}], "text must be a string"),
        (NATIVE, [{"type": "start", "id": "x" * 257}], "id must be a string of up to 256"),
        (GRADIUM, [{"type": "setup", "client_req_id": 1}], "client_req_id must be a string"),
        (KYUTAI, [{"type": "Text"}], "text must be given"),
        (NARI, [{"type": "request.start"}, {"type": "input_text.end"}], "sequence must be given"),
        (REALTIME, [{"type": "response.create"}], "response.input[0].content[0].text must be"),
    ],
)
def test_an_error_names_the_bad_field(app, path, messages, cause):
    assert cause in str(talk(app, path, *messages))


@pytest.mark.parametrize("path", [GRADIUM, KYUTAI, NARI, REALTIME])
def test_another_services_dialect_ignores_fields_that_it_does_not_know(app, path):
    messages = [message | {"colour": "red"} for message in CONVERSATIONS[path]]
    without_cancels = [message for message in messages if message["type"] != "response.cancel"]

    replies = talk(app, path, *without_cancels, query="format=PcmMessagePack")

    assert replies
    assert "error" not in str(replies).lower()


def test_a_cancel_with_a_bad_time_still_cancels(app):
    replies = talk(app, NATIVE, {"type": "start"}, {"type": "cancel", "played_s": "soon"})
    assert [reply["type"] for reply in replies] == ["started", "done", "cancelled"]


@pytest.mark.parametrize("name", ["self", "text"])
def test_an_option_with_the_name_of_a_python_parameter_is_unknown(app, name):
    error = talk(app, NATIVE, {"type": "start", name: 1})[-1]

    assert error["kind"] == "invalid"
    assert error["message"].startswith(f"unknown option '{name}'; the options are")


def test_a_response_that_is_cancelled_before_it_begins_still_ends(app):
    _, *replies = talk(app, REALTIME, REALTIME_CREATE, {"type": "response.cancel"}, burst=True)
    assert [reply["response"]["status"] for reply in replies] == ["in_progress", "cancelled"]


@pytest.mark.parametrize(
    ("event", "path"),
    [
        (SESSION_UPDATE, ("session", "audio", "output", "format")),
        (SESSION_UPDATE, ("session", "audio", "output", "speed")),
        (SESSION_UPDATE, ("session", "audio", "output", "voice")),
        (RESPONSE_CREATE, ("response", "metadata")),
    ],
)
def test_a_value_that_could_not_be_sent_back_is_refused(app, event, path):
    # Some of these depths are just within what Python reads, and just past what it writes.
    depths = range(sys.getrecursionlimit() - 200, sys.getrecursionlimit())
    values = [float("nan"), {"a": [float("inf")]}]
    values += [f"RAW {depth} [" for depth in depths]

    _, *replies = talk(app, REALTIME, *[replaced(event, path, value) for value in values])

    causes = [reply["error"]["message"] for reply in replies]
    assert len(causes) == len(values)
    for cause in causes[:3]:
        assert cause.startswith(f"{path[-1]} may hold only finite numbers")
    assert "not JSON" in causes[-1]


def test_an_error_gives_back_only_an_event_id_that_is_a_string(app):
    with_string = {"type": "?", "event_id": "e"}
    with_number = {"type": "?", "event_id": float("nan")}

    _, *replies = talk(app, REALTIME, with_string, with_number)

    assert [reply["error"]["event_id"] for reply in replies] == ["e", None]


@pytest.mark.parametrize("format_type", ["audio/mpeg", ["audio/pcm"]])
def test_a_bad_realtime_format_is_explained_in_its_own_terms(app, format_type):
    path = ("response", "audio", "output", "format", "type")

    replies = talk(app, REALTIME, replaced(REALTIME_CREATE, path, format_type))

    assert "one of audio/pcm, audio/pcmu" in replies[-1]["error"]["message"]


@pytest.mark.parametrize(
    ("output_format", "answer"),
    [("mulaw_8000", "'sample_rate': 8000"), (["wav"], "must be a string")],
)
def test_a_gradium_format_is_read_as_it_was_given(app, output_format, answer):
    replies = talk(app, GRADIUM, {"type": "setup", "output_format": output_format})
    assert answer in str(replies[0])
