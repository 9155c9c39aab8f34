"""A valid conversation or body for each route, and the means to change and encode them."""

import json
import re

import msgpack

NATIVE = "/v1/stream"
GRADIUM = "/api/speech/tts"
KYUTAI = "/api/tts_streaming"
NARI = "/v1/audio/speech/ws"
REALTIME = "/v1/realtime"
CARTESIA = "/tts/websocket"
ELEVENLABS = "/v1/text-to-speech/default"
ELEVENLABS_SINGLE = f"{ELEVENLABS}/stream-input"
ELEVENLABS_MULTI = f"{ELEVENLABS}/multi-stream-input"

OPTIONS = {"voice": "default", "seed": 1, "temperature": 0.5, "speed": 1, "language": "en"}
GRADIUM_SETUP = {
    "voice_id": "default",
    "output_format": "pcm_8000",
    "json_config": {"temp": 0.5, "padding_bonus": -1},
}
REALTIME_AUDIO = {
    "output": {
        "format": {"type": "audio/pcm", "rate": 24_000},
        "voice": {"id": "alloy"},
        "speed": 1,
    }
}
REALTIME_RESPONSE = {"input": [{"content": [{"text": ""}]}], "audio": REALTIME_AUDIO}
REALTIME_CREATE = {"type": "response.create", "response": REALTIME_RESPONSE}
CARTESIA_REQUEST = {
    "context_id": "a",
    "transcript": "",
    "voice": {"mode": "id", "id": "default"},
    "output_format": {"container": "raw", "encoding": "pcm_f32le", "sample_rate": 8000},
    "language": "en",
    "generation_config": {"speed": 1, "volume": 1},
    "normalization": "auto",
    "add_timestamps": True,
}
CARTESIA_MP3 = {"container": "mp3", "sample_rate": 8000, "bit_rate": 32_000}
ELEVENLABS_REQUEST = {
    "text": "",
    "voice_settings": {"speed": 1},
    "language_code": "en",
    "apply_text_normalization": "auto",
    "seed": 1,
}

CONVERSATIONS = {
    CARTESIA: [
        {**CARTESIA_REQUEST, "continue": True, "max_buffer_delay_ms": 0},
        {**CARTESIA_REQUEST, "continue": True, "flush": True},
        {**CARTESIA_REQUEST, "continue": False},
        {"context_id": "a", "cancel": True},
    ],
    ELEVENLABS_SINGLE: [
        {"text": " ", "voice_settings": {"speed": 1}},
        {"text": " ", "flush": True},
        {"text": ""},
    ],
    ELEVENLABS_MULTI: [
        {"context_id": "a", "text": " ", "voice_settings": {"speed": 1}},
        {"contextId": "a", "text": "", "flush": True},
        {"context_id": "a", "close_context": True},
        {"close_socket": True},
    ],
    NATIVE: [
        {
            "type": "start",
            "id": "a",
            "format": "pcm",
            "sample_rate": 8000,
            "pronunciations": {"a": "b"},
            "frame_ms": 20,
            "word_ends": True,
            **OPTIONS,
        },
        {"type": "text", "id": "a", "text": ""},
        {"type": "flush", "id": "a", "flush_id": "f"},
        {"type": "end", "id": "a"},
        {"type": "cancel", "id": "a", "played_s": 0.5},
    ],
    GRADIUM: [
        {"type": "setup", "client_req_id": "a", "close_ws_on_eos": False, **GRADIUM_SETUP},
        {"type": "text", "client_req_id": "a", "text": "<flush>"},
        {"type": "end_of_stream", "client_req_id": "a"},
    ],
    KYUTAI: [
        {"type": "Text", "text": ""},
        {"type": "Eos"},
    ],
    NARI: [
        {"type": "request.start", "response_format": "pcm", "instructions": "Calmly.", **OPTIONS},
        {"type": "input_text.append", "sequence": 0, "text": ""},
        {"type": "input_text.end", "sequence": 1},
        {"type": "response.cancel"},
    ],
    REALTIME: [
        {"type": "session.update", "event_id": "e", "session": {"audio": REALTIME_AUDIO}},
        {"type": "response.create", "response": {**REALTIME_RESPONSE, "metadata": {"a": "b"}}},
        {"type": "response.cancel", "event_id": "e", "response_id": None},
    ],
}

BODIES = {
    "/v1/audio/speech": {
        "input": "",
        "response_format": "wav",
        "sample_rate": 8000,
        "stream_format": "audio",
        "instructions": "Calmly.",
        "pronunciations": {"a": "b"},
        "normalize": True,
        "non_streaming_mode": False,
        **OPTIONS,
    },
    "/api/post/speech/tts": {"text": "", "voice": None, "only_audio": False, **GRADIUM_SETUP},
    KYUTAI: {"text": "", "voice": "a/b.wav"},
    "/tts/sse": CARTESIA_REQUEST,
    f"{ELEVENLABS}/stream": ELEVENLABS_REQUEST,
    f"{ELEVENLABS}/stream/with-timestamps": ELEVENLABS_REQUEST,
}

# These are answered with a finished file.
FILE_BODIES = {
    "/tts/bytes": {**CARTESIA_REQUEST, "output_format": CARTESIA_MP3},
    ELEVENLABS: ELEVENLABS_REQUEST,
    f"{ELEVENLABS}/with-timestamps": ELEVENLABS_REQUEST,
}

WYOMING_VOICE = {"name": "default", "language": "en"}
WYOMING_EVENTS = [
    {"type": "describe", "data_length": 0, "payload_length": 0},
    {"type": "synthesize-start", "data": {"voice": WYOMING_VOICE}},
    {"type": "synthesize-chunk", "data": {"text": ""}},
    {"type": "synthesize-stop"},
    {"type": "synthesize", "data": {"text": "", "voice": WYOMING_VOICE}},
    {"type": "ping", "data": {"text": "a"}},
]

# A value that Python cannot hold or write stands in a message as a string, until it is encoded.
# "RAW 5000 9" is a number of 5,000 nines, and "RAW 40 [" is 40 lists within each other.
RAW_VALUES = ["RAW 40 [", "RAW 300 [", "RAW 20000 [", "RAW 5000 9", "RAW 4000 9"]


def as_json(value):
    def expand(match):
        count = int(match[1])
        character = match[2]
        if character == "[":
            return "[" * count + "]" * count
        return character * count

    return re.sub(r'"RAW (\d+) (.)"', expand, json.dumps(value))


def as_msgpack(value):
    """MessagePack has no long numbers, so each raw value becomes nested lists."""
    list_of_one = b"\x91"
    nil = b"\xc0"
    packed = msgpack.packb(value, unicode_errors="surrogatepass")
    for raw in RAW_VALUES:
        depth = int(raw.split()[1])
        packed = packed.replace(msgpack.packb(raw), list_of_one * depth + nil)
    return packed


def replaced(value, path, part):
    """A copy of a nested value, with `part` in the place that `path` leads to."""
    if not path:
        return part
    key, *rest = path
    copy = value.copy()
    copy[key] = replaced(value[key], rest, part)
    return copy
