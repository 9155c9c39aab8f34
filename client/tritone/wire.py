"""The names and limits of the wire contract, which docs/protocol.md describes."""

MODEL = "tts"
TEXT, OPTIONS, CONTROL = "TEXT", "OPTIONS", "CONTROL"
AUDIO, SAMPLE_RATE, EVENTS = "AUDIO", "SAMPLE_RATE", "EVENTS"
FLUSH, CANCEL = "flush", "cancel"  # values of CONTROL
MARKS, MARK, READ = (
    "marks",
    "mark",
    "read",
)  # a request's parameter, the events that it asks for, and their CONTROL
MOVED = "moved"  # an event: the audio goes on in the responses to a `read`
STATUS, PROBE, DRAIN, RESUME = COMMANDS = (
    "status",
    "probe",
    "drain",
    "resume",
)  # values of CONTROL for an operator
CONTROL_KEY = "TRITONE_CONTROL_KEY"  # the variable that holds the key to `drain` and `resume`, if they have one
WORD, FLUSHED, END = "word", "flushed", "end"  # types of event
REPLICA, AVOID = (
    "tritone-replica",
    "tritone-avoid",
)  # a balancer's header, and how a retry hands it back
COMPLETE, CANCELLED, RUNAWAY = "complete", "cancelled", "runaway"  # reasons for an end

VOICES_MODEL = "voices"
ACTION, NAME, CLIP, TRANSCRIPT, VOICES = "ACTION", "NAME", "CLIP", "TRANSCRIPT", "VOICES"
LIST, ADD, REMOVE = "list", "add", "remove"  # values of ACTION

MAX_TEXT_CHARS = 100_000  # in one stream: nearly two hours of speech
MAX_OPTIONS_BYTES = 16_384
TOO_LONG = f"the text is longer than the limit of {MAX_TEXT_CHARS:,} characters a stream"
MAX_CLIP_BYTES = 64_000_000  # 30 s of stereo at 192 kHz in 32 bits is 46 MB
CLIP_TOO_LARGE = f"the clip is larger than the limit of {MAX_CLIP_BYTES // 10**6} MB: cut it to about 10 s of speech"
