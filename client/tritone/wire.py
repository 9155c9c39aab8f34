"""The names and limits of the wire contract, which docs/protocol.md describes."""

# The model that speaks, and its tensors.
MODEL = "tts"
TEXT = "TEXT"
OPTIONS = "OPTIONS"
CONTROL = "CONTROL"
AUDIO = "AUDIO"
SAMPLE_RATE = "SAMPLE_RATE"
EVENTS = "EVENTS"

# Values of CONTROL within a stream.
FLUSH = "flush"
CANCEL = "cancel"

# Values of CONTROL for an operator.
STATUS = "status"
PROBE = "probe"
DRAIN = "drain"
RESUME = "resume"
COMMANDS = (STATUS, PROBE, DRAIN, RESUME)

# The environment variable that holds the key to `drain` and `resume`, if they have one.
CONTROL_KEY = "TRITONE_CONTROL_KEY"

# Types of event.
WORD = "word"
WORD_END = "word_end"
FLUSHED = "flushed"
PAUSE = "pause"
CUT = "cut"
END = "end"

# Reasons that an `end` event gives.
COMPLETE = "complete"
CANCELLED = "cancelled"
RUNAWAY = "runaway"

# Backpressure: the server pauses a stream that has too many unanswered marks.
MARKS = "marks"  # The parameter with which a stream's first request asks for marks.
MARK = "mark"  # The event that the server then puts among the audio.
READ = "read"  # The value of CONTROL that answers one mark.
MOVED = "moved"  # The event that says that the audio continues in the responses to a `read`.

# A balancer names the replica that answered in one header. A retry sends the name back in the
# other, so that it reaches a different replica.
REPLICA = "tritone-replica"
AVOID = "tritone-avoid"

# The model that lists and stores voices, and its tensors.
VOICES_MODEL = "voices"
ACTION = "ACTION"
NAME = "NAME"
CLIP = "CLIP"
TRANSCRIPT = "TRANSCRIPT"
VOICES = "VOICES"

# Values of ACTION.
LIST = "list"
ADD = "add"
REMOVE = "remove"

# Limits, and the messages for passing them.
MAX_TEXT_CHARS = 100_000  # This is for one stream, and is nearly two hours of speech.
MAX_OPTIONS_BYTES = 16_384
MAX_CLIP_BYTES = 64_000_000  # 30 s of stereo at 192 kHz in 32 bits is 46 MB.
TOO_LONG = f"the text is longer than the limit of {MAX_TEXT_CHARS:,} characters a stream"
CLIP_TOO_LARGE = (
    f"the clip is larger than the limit of {MAX_CLIP_BYTES // 10**6} MB: "
    "cut it to about 10 s of speech"
)
